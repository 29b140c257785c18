"""The x86 instructions that MLIR's vector dialect cannot express. Each takes one whole register of 256 or 512 bits."""

from compile_backends.iree.mlir.values import I8, I16, I32, Type, Value, constant, emit


def add_byte_products(sums: Value, unsigned: Value, signed: Value) -> Value:
    """`vpdpbusd`, of VNNI: adds to each 32-bit sum the products of the four pairs of bytes in its lane."""
    return _call(f"avx512.vpdpbusd.{_bits(sums)}", sums.type, sums, unsigned.bits_as(I8), signed.bits_as(I8))


def byte_products(unsigned: Value, signed: Value) -> Value:
    """`vpmaddubsw`: each 16-bit lane is the sum of the products of its two pairs of bytes. That sum saturates."""
    name = "avx512.pmaddubs.w.512" if _bits(signed) == 512 else "avx2.pmadd.ub.sw"
    return _call(name, I16.times(_bits(signed) // I16.bits), unsigned.bits_as(I8), signed.bits_as(I8))


def word_products(left: Value, right: Value) -> Value:
    """`vpmaddwd`: the same in 32-bit lanes, for pairs of 16-bit words. With VNNI, LLVM fuses it with an addition."""
    name = "avx512.pmaddw.d.512" if _bits(left) == 512 else "avx2.pmadd.wd"
    return _call(name, I32.times(_bits(left) // I32.bits), left.bits_as(I16), right.bits_as(I16))


def look_up_bytes(table: list[int], indices: Value) -> Value:
    """`vpshufb`: replaces each byte by that entry of a table of 16."""
    name = "avx512.pshuf.b.512" if _bits(indices) == 512 else "avx2.pshuf.b"
    return _call(name, indices.type, constant(table * (indices.type.lanes // 16), indices.type), indices)


def _bits(vector: Value) -> int:
    return vector.type.lanes * vector.type.bits


def _call(name: str, result: Type, *operands: Value) -> Value:
    names, types = ", ".join(map(str, operands)), ", ".join(str(operand.type) for operand in operands)
    return emit(f'llvm.call_intrinsic "llvm.x86.{name}"({names}) : ({types}) -> {result}', result)
