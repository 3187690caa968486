from xml.etree import ElementTree

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.html import render_diagnosis
from perfci.diagnose.text import diagnosis_lines
from perfci.wire.diagnosis import Diagnosis

BASE = {"step > execute_model": 5000, "step > prepare": 600, "step > schedule": 100}


def test_names_stay_text(profiled):
    name = '<script>alert("x")</script>\x1b[2J{{7*7}}'
    diagnosis = diagnose(profiled(BASE), profiled(BASE | {f"step > {name}": 300}))
    html = render_diagnosis(diagnosis)
    assert "&lt;script&gt;alert(" in html
    assert "<script" not in html
    assert "style=" not in html
    assert "\x1b" not in "".join(diagnosis_lines(diagnosis))


def test_boxes_are_as_wide_as_their_time_and_marked_without_colour(profiled):
    diagnosis = diagnose(profiled(BASE), profiled(BASE | {"step > audit": 300}))
    html = render_diagnosis(Diagnosis.model_validate_json(diagnosis.model_dump_json()))
    graph = ElementTree.fromstring(html[html.index("<svg") : html.index("</svg>") + 6])
    boxes = {box.findtext("text"): box.find("rect").attrib for box in graph}
    assert (boxes["+ audit"]["x"], boxes["+ audit"]["width"]) == ("0", "299.0")
    assert (boxes["prepare"]["x"], boxes["prepare"]["width"]) == ("300.0", "599.0")


def test_an_empty_diagnosis_says_that_no_cause_fits():
    assert "No known cause fits." in render_diagnosis(Diagnosis())
    assert diagnosis_lines(Diagnosis()) == ["No known cause fits."]


def test_a_wide_profile_makes_a_small_diagnosis(profiled):
    wide = {f"step > part{n % 50} > leaf{n}": 5 + n % 7 for n in range(3000)}
    assert len(diagnose(profiled(wide), profiled(wide)).model_dump_json()) < 60_000


def test_a_pool_of_threads_is_drawn_as_one_after_the_engines(profiled):
    engine = {f"engine: {stack}": count for stack, count in BASE.items()}
    calls = ("parse", "encode", "count")
    handlers = {f"handler-{n}: do_POST > {call}": 1900 for n in range(20) for call in calls}
    diagnosis = diagnose(profiled(engine | handlers), profiled(engine | handlers))
    threads = {box.name: box.head_pct for box in diagnosis.flame if box.depth == 0}
    # The engine's 700 samples outside the device's step, against one handler's 5,700.
    assert list(threads.items()) == [("engine thread", 10.94), ("handler thread", 89.06)]
