import random
from collections import Counter
from itertools import islice

from decision.evidence.review import review_queue
from decision.store import catalog
from tests.support.trials import NAME, Desk


def offer(desk, skipped=None, **options):
    desk.flush()
    queue = review_queue(desk.db, catalog.current(desk.db, NAME), **options)
    return next((one for one in queue if one != skipped), None)


def test_a_change_is_offered_until_it_is_answered_or_skipped(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url)
    desk.send(50)
    changes = {decision.id for decision in desk.send(50, "billing", baseline="tech")}
    first = offer(desk)
    assert first == offer(desk)
    assert (first.answers, first.sampled) == (["billing", "tech"], True)
    second = offer(desk, first)
    desk.scenario.label("billing", id=second.id)
    third = offer(desk, first)
    assert len({first.id, second.id, third.id} & changes) == 3
    evidence = desk.report().evidence
    assert (evidence.sampled.wins, evidence.ordinary.wins, evidence.unanswered) == (1, 0, 2)


def test_the_queue_ends_when_every_change_has_a_label(make_layer):
    desk, seen = Desk(make_layer), []
    desk.send(25, "tech")
    while review := offer(desk):
        seen.append(review.id)
        desk.scenario.label("tech", id=review.id)
    assert len(seen) == len(set(seen)) == 25
    assert desk.report().verdict == "PASS"


def test_a_reviewer_who_skips_the_losses_passes_no_equal_candidate(make_layer):
    desk = Desk(make_layer)
    good = {decision.id for decision in desk.send(400, "tech")[::2]}
    desk.flush()
    queue = review_queue(desk.db, catalog.current(desk.db, NAME), random=random.Random(1))
    for review in islice(queue, 150):
        if review.id in good:
            desk.scenario.label("tech", id=review.id)
    report = desk.report()
    assert report.wins > 50 and report.losses == 0
    assert report.verdict == "INSUFFICIENT"


def test_complaints_do_not_take_the_losses_out_of_the_draw(make_layer):
    desk = Desk(make_layer)
    desk.losses(200)
    desk.send(200, "tech")
    desk.flush()
    queue = review_queue(desk.db, catalog.current(desk.db, NAME), random=random.Random(2))
    for review in islice(queue, 60):
        desk.scenario.label("tech", id=review.id)
    sampled = desk.report().evidence.sampled
    assert sampled.wins == 60
    assert 35 < sampled.losses < 85


def test_every_change_has_the_same_chance_whatever_its_cell(make_layer):
    desk = Desk(make_layer)
    desk.send(900, "tech")
    desk.send(100, "sales", workspace="acme")
    desk.flush()
    queue = review_queue(desk.db, catalog.current(desk.db, NAME), random=random.Random(3))
    assert 10 <= Counter(review.workspace for review in islice(queue, 200))["acme"] <= 30


def test_a_queue_in_one_workspace_draws_and_offers_only_its_changes(make_layer):
    desk = Desk(make_layer)
    desk.send(30, "tech", workspace="acme")
    assert offer(desk, workspace="acme").sampled
    desk.send(30, "tech", workspace="globex")
    first = offer(desk, workspace="globex")
    second = offer(desk, first, workspace="globex")
    assert first.id != second.id
    assert {(one.workspace, one.sampled) for one in (first, second)} == {("globex", True)}
