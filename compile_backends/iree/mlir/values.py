"""Scalars and vectors, with Python's operators. A scalar that meets a vector is broadcast."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compile_backends.iree.mlir.text import assign, fresh_name


@dataclass(frozen=True)
class Type:
    element: str
    bits: int
    lanes: int = 0  # 0 for a scalar

    def __str__(self) -> str:
        return f"vector<{self.lanes}x{self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return "f" in self.element

    def times(self, lanes: int) -> Type:
        return replace(self, lanes=lanes)


F32, F16, BF16 = Type("f32", 32), Type("f16", 16), Type("bf16", 16)
I1, I8, I16, I32, INDEX = Type("i1", 1), Type("i8", 8), Type("i16", 16), Type("i32", 32), Type("index", 64)
I2, I4 = Type("i2", 2), Type("i4", 4)
TYPES = {type_.element: type_ for type_ in (F32, F16, BF16, I8, I16, I32)}


@dataclass(frozen=True)
class Value:
    name: str
    type: Type

    @staticmethod
    def argument(type_: Type) -> Value:
        return Value(fresh_name(), type_)

    def __str__(self) -> str:
        return self.name

    def __add__(self, other: Operand) -> Value:
        return _binary("addf", "addi", self, other)

    def __sub__(self, other: Operand) -> Value:
        return _binary("subf", "subi", self, other)

    def __mul__(self, other: Operand) -> Value:
        return _binary("mulf", "muli", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Value:
        return _binary("subf", "subi", other, self)

    def __neg__(self) -> Value:
        return 0 - self

    def __truediv__(self, other: Operand) -> Value:
        return _binary("divf", "", self, other)

    def __floordiv__(self, other: Operand) -> Value:
        return _binary("", "divui", self, other)

    def __mod__(self, other: Operand) -> Value:
        return _binary("", "remui", self, other)

    def __and__(self, other: Operand) -> Value:
        return _binary("", "andi", self, other)

    def __or__(self, other: Operand) -> Value:
        return _binary("", "ori", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return _binary("", "shli", self, other)

    def __rshift__(self, other: Operand) -> Value:
        """Shifts arithmetically, which keeps the sign as Python does."""
        return _binary("", "shrsi", self, other)

    def __lt__(self, other: Operand) -> Value:
        return _compare("olt", "slt", self, other)

    def __le__(self, other: Operand) -> Value:
        return _compare("ole", "sle", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _compare("ogt", "sgt", self, other)

    def equals(self, other: Operand) -> Value:
        return _compare("oeq", "eq", self, other)

    def to(self, element: Type) -> Value:
        """Converts the number to another type. Integers are treated as signed."""
        source, target = self.type, element.times(self.type.lanes)
        if source == target:
            return self
        if "index" in (source.element, target.element):
            operation = "index_cast"
        elif source.is_float != target.is_float:
            operation = "fptosi" if source.is_float else "sitofp"
        elif source.bits == target.bits:
            return self.to(F32).to(element)
        elif source.bits < target.bits:
            operation = "extf" if source.is_float else "extsi"
        else:
            operation = "truncf" if source.is_float else "trunci"
        return emit(f"arith.{operation} {self} : {source} to {target}", target)

    def bits_as(self, element: Type) -> Value:
        """Reinterprets the bits as another type. A vector's lanes merge or split to match."""
        target = element.times(self.type.lanes * self.type.bits // element.bits)
        if target == self.type:
            return self
        dialect = "arith" if element.bits == self.type.bits else "vector"
        return emit(f"{dialect}.bitcast {self} : {self.type} to {target}", target)

    def lane(self, index: Value | int) -> Value:
        scalar = self.type.times(0)
        return emit(f"vector.extract {self}[{index}] : {scalar} from {self.type}", scalar)


Operand = Value | int | float
Index = Value | int


def emit(operation: str, result: Type) -> Value:
    return Value(assign(operation), result)


def constant(number: float | Sequence[float], type_: Type) -> Value:
    def literal(n: float) -> str:
        return f"{float(n):.9e}" if type_.is_float else str(int(n))

    text = f"[{', '.join(map(literal, number))}]" if isinstance(number, Sequence) else literal(number)
    return emit(f"arith.constant {f'dense<{text}>' if type_.lanes else text} : {type_}", type_)


def as_type(operand: Operand, type_: Type) -> Value:
    """Makes a constant of a number, or a vector of a scalar."""
    if not isinstance(operand, Value):
        return constant(operand, type_)
    if operand.type == type_:
        return operand
    if operand.type != type_.times(0):
        raise TypeError(f"expected {type_}, got {operand.type}")
    return emit(f"vector.broadcast {operand} : {operand.type} to {type_}", type_)


def as_index(operand: Index) -> Value:
    return as_type(operand, INDEX)


def _alike(*operands: Operand) -> list[Value]:
    widest = max((o.type for o in operands if isinstance(o, Value)), key=lambda t: t.lanes)
    return [as_type(operand, widest) for operand in operands]


def _binary(for_floats: str, for_integers: str, left: Operand, right: Operand) -> Value:
    a, b = _alike(left, right)
    operation = for_floats if a.type.is_float else for_integers
    if not operation:
        raise TypeError(f"{for_floats or for_integers} does not apply to {a.type}")
    return emit(f"arith.{operation} {a}, {b} : {a.type}", a.type)


def _compare(for_floats: str, for_integers: str, left: Operand, right: Operand) -> Value:
    a, b = _alike(left, right)
    operation = f"cmpf {for_floats}" if a.type.is_float else f"cmpi {for_integers}"
    return emit(f"arith.{operation}, {a}, {b} : {a.type}", I1.times(a.type.lanes))


def exact_product(left: Value, right: int) -> Value:
    """Promises not to overflow, so that the compiler undoes it in a later division and sees which sizes are equal."""
    return emit(f"arith.muli {left}, {constant(right, left.type)} overflow<nsw, nuw> : {left.type}", left.type)


def maximum(left: Operand, right: Operand) -> Value:
    return _binary("maxnumf", "maxsi", left, right)


def minimum(left: Operand, right: Operand) -> Value:
    return _binary("minnumf", "minsi", left, right)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = _alike(if_true, if_false)
    return emit(f"arith.select {condition}, {a}, {b} : {condition.type}, {a.type}", a.type)


def fma(left: Value, right: Value, addend: Value) -> Value:
    a, b, c = _alike(left, right, addend)
    return emit(f"vector.fma {a}, {b}, {c} : {a.type}", a.type)


def _math(function: str, x: Value) -> Value:
    return emit(f"math.{function} {x} : {x.type}", x.type)


exp = functools.partial(_math, "exp")
exp2 = functools.partial(_math, "exp2")
cos = functools.partial(_math, "cos")
sin = functools.partial(_math, "sin")
sqrt = functools.partial(_math, "sqrt")
absolute = functools.partial(_math, "absf")
round_even = functools.partial(_math, "roundeven")


def _across_lanes(kind: str, vector: Value) -> Value:
    scalar = vector.type.times(0)
    return emit(f"vector.reduction <{kind}>, {vector} fastmath<reassoc, nnan> : {vector.type} into {scalar}", scalar)


lane_sum = functools.partial(_across_lanes, "add")
lane_maximum = functools.partial(_across_lanes, "maxnumf")


def shuffle(first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """Picks lanes from two vectors laid end to end."""
    result = first.type.times(len(lanes))
    return emit(f"vector.shuffle {first}, {second} {list(lanes)} : {first.type}, {second.type}", result)


def from_lanes(scalars: Sequence[Value]) -> Value:
    result = scalars[0].type.times(len(scalars))
    return emit(f"vector.from_elements {', '.join(map(str, scalars))} : {result}", result)


def lane_numbers(lanes: int) -> Value:
    return constant(range(lanes), I32.times(lanes))
