import json

import pytest

from tokenloom.scenes import parse_scene, scene_to_text

MATERIAL = {"mass": 1.5, "friction": 0.7}
HEADER = {
    "type": "scene_header",
    "seed": 7,
    "object_count": 2,
    "scenario_type": "pendulum",
    "gravity": {"x": 0.0, "y": -981.0},
    "timestep": 1 / 60,
    "objects": [{"id": 0, "type": "circle", "position": {"y": 80.0, "x": 400.0}, "material": MATERIAL, "radius": 10}],
    "static_geometry": [{"type": "segment", "p1": {"x": 10.0, "y": 50.0}, "friction": 0.8}],
    "constraints": [{"type": "PinJoint", "body_a": "static", "anchor_a": [0.0, 2.5]}],
}
STATE = {
    "id": 0,
    "type": "circle",
    "position": {"x": 399.3401, "y": 100.0},
    "velocity": {"x": -0.000001, "y": -0.12345},
}
FRAME = {
    "frame": 1,
    "description": "Frame 1.",
    "objects": [STATE | {"material": MATERIAL}, {"id": 1, "angle": 3.14159}],
}


def record(*lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def test_a_scene_as_text():
    assert scene_to_text({"jsonl": record(HEADER, FRAME, {"contacts": 2})}).split("\n") == [
        "scenario_type pendulum",
        "gravity 0,-981",
        "timestep 0.0167",
        "object 0 circle position=400,80 mass=1.5 friction=0.7 radius=10",
        "static segment p1=10,50 friction=0.8",
        "constraint PinJoint body_a=static anchor_a=0,2.5",
        "frame 1: 0 399.34,100 0,-0.123; 1 3.14",
        "frame 2: contacts=2",
    ]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_lines_end_only_at_lf_crlf_or_cr_and_a_bom_is_passed_over(ending):
    lines = ['\ufeff{"note": "a\u2028b\x85c"}'.encode(), b' {"indented": 1}', b'{"t": 1}']
    assert parse_scene(ending.join(lines)) == {"header": {"note": "a\u2028b\x85c"}, "frames": [{"t": 1}]}


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"",
        record(HEADER),
        record(HEADER, FRAME) + b"{cut",
        record(HEADER, FRAME) + b'{"a": "\xff"}',
        record([1], FRAME),
        record(HEADER, {"objects": 3}),
        record(HEADER, {"objects": ["id"]}),
    ],
    ids=["absent", "empty", "no frame", "cut", "not UTF-8", "list header", "objects not a list", "object not a dict"],
)
def test_a_damaged_scene_is_dropped(data):
    assert scene_to_text({"jsonl": data}) is None
