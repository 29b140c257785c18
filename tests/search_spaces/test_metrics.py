import dataclasses

from compile_backends.harness import Report
from search_spaces.metrics import LIMITED, METRICS
from search_spaces.study_file.definition import Limits
from tuner.study.judged import JudgedTrial


def test_the_table_agrees_with_the_types_that_hold_its_figures():
    assert {metric.name for metric in METRICS} <= JudgedTrial(number=0, config={}).as_json().keys()
    assert {metric.name for metric in METRICS if metric.reported} <= {f.name for f in dataclasses.fields(Report)}
    assert LIMITED.keys() == Limits.model_fields.keys() - {"leave_room_for_server"}
