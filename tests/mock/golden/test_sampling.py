import pytest
import torch

from support.goldens import assert_close, randn
from tt_tensor import activity
from tt_tensor.mock import findings
from tt_tensor.mock.golden import sampling

CHANCES = torch.tensor([0.15, 0.5, 0.05, 0.3])
SCORES = torch.cat([CHANCES.log(), torch.full([60], -50.0)]).expand(1, 1, 32, 64)
TOKENS = torch.arange(100, 164).expand(1, 1, 32, 64)


def drawn(k=32, p=1.0, temp=1.0, chips=1, **options):
    settings = [[torch.full([32], value)] * chips for value in (k, p, temp)]
    return [each.flatten() for each in sampling.sampling([SCORES] * chips, [TOKENS] * chips, *settings, **options)]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, CHANCES),
        ({"k": 3}, CHANCES * torch.tensor([1, 1, 0, 1])),
        ({"p": 0.6}, CHANCES * torch.tensor([0, 1, 0, 1])),
        ({"temp": 2.0}, CHANCES**2),
    ],
)
def test_tokens_come_as_often_as_their_chances_say(options, wanted):
    sampling.manual_seed([torch.arange(32)], user_ids=[torch.arange(32)])
    shares = torch.bincount(torch.cat([drawn(**options)[0] for _ in range(100)]) - 100, minlength=4) / 3200
    assert (shares - wanted / wanted.sum()).abs().max() < 0.03
    assert (shares == 0).equal(wanted == 0)


def test_only_a_real_draw_is_a_caveat(monkeypatch):
    told = []
    monkeypatch.setattr(findings, "_told", set())
    monkeypatch.setattr(activity, "listeners", [lambda kind, fields: told.append(kind)])
    assert (drawn(k=1)[0] == 101).all() and (drawn(p=0.0)[0] == 101).all() and told == []
    drawn()
    assert told == ["caveat"]


def test_a_seed_repeats_the_draws_and_chips_agree():
    state = torch.get_rng_state()
    runs = []
    for _ in range(2):
        sampling.manual_seed([torch.arange(32)], user_ids=[torch.arange(32)])
        sampling.manual_seed(0xFFFFFFFF)
        runs += drawn(chips=2)
    assert all(run.equal(runs[0]) for run in runs) and not drawn()[0].equal(runs[0])
    assert drawn(seed=5)[0].equal(drawn(seed=5)[0]) and torch.get_rng_state().equal(state)


def test_topk_gives_places_or_labels():
    x = torch.tensor([[1.0, 7, 3, 7, 5]])
    assert_close(sampling.topk(x, 3, stable=True), (torch.tensor([[7.0, 7, 5]]), torch.tensor([[1, 3, 4]])))
    found = sampling.topk(x, 2, largest=False, indices_tensor=torch.tensor([[10, 11, 12, 13, 14]]))
    assert_close(found, (torch.tensor([[1.0, 3]]), torch.tensor([[10, 12]])))


def test_the_first_expert_has_a_weight_only_among_the_best():
    scores, real, two = randn(1, 1, 32, 64), torch.zeros(1, 64), torch.zeros(1, 32)
    scores += torch.arange(64) / 1e4  # no ties
    real[:, 4:], two[:, 2:] = -torch.inf, -torch.inf
    found = sampling.weight_of_first_expert(scores, real, two, 32)
    for row, weight in zip(scores[0, 0, :, :4], found.flatten(), strict=True):
        best = row.sort().values[2:]
        assert_close(weight, row[0].exp() / best.exp().sum() * (row[0] in best))


def test_chips_share_out_the_chosen_experts():
    weights = torch.tensor([[0.0, 1, 2, 0, 3, 0, 4, 0]])
    found = sampling.share_out_experts([weights] * 2, 4, 2)
    assert [each.tolist() for each in found] == [[[0, 1, 2, 0, 0, 0, 0, 0]], [[0, 0, 0, 0, 3, 0, 4, 0]]]
