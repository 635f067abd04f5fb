"""Python 3.11 reads an object's attributes more slowly once it has 30 of them."""

from decision import Boolean


def test_the_objects_of_every_call_have_fewer_than_30_attributes(make_layer):
    scenario = make_layer().scenario("S", Boolean("Yes?"), rule=lambda request: True)
    scenario.decide(True)
    scenario.layer.flush()
    intake = scenario._handle.intake

    for one in (intake, intake.lane, intake.lane.pacer, intake.lane._writer):
        assert len(vars(one)) < 30, type(one).__name__
