"""Finding shared frames, against the positions at which the windows were cut."""

import numpy as np
import pytest

import lightning_rvsml as rv
from lightning_rvsml.core.intervals import share_interval
from lightning_rvsml.core.overlaps import find_places, overlapping, pauses_between


def places_of(xs, block=7):
    sequences = rv.Sequences(list(xs))
    return find_places(sequences[i : i + block] for i in range(0, len(xs), block))


def shared_frames(spans):
    starts, stops = np.asarray(spans).T
    return (np.minimum.outer(stops, stops) - np.maximum.outer(starts, starts)).clip(0)


@pytest.mark.parametrize("seed", range(12))
def test_shuffled_windows_of_any_length_go_back_to_their_places(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(2000, 1 + seed % 3)).cumsum(0).astype(["f4", "f8"][seed % 2])
    signal = signal.round(2) if seed % 4 == 3 else signal
    starts = 10 * rng.integers(0, 190, 60)
    spans = np.c_[starts, starts + 10 * rng.integers(1, 10, 60)]
    found = places_of([signal[a:b] for a, b in spans])
    assert (shared_frames(found) == shared_frames(spans)).all()
    expected = shared_frames(spans)[:20, 50:].any(1)
    assert (overlapping(found[:20], found[50:]) == expected).all() and 0 < expected.sum() < 20


@pytest.mark.parametrize("shared", [1, 3, 25])
def test_windows_in_order_are_linked_however_little_their_overlap_varies(shared):
    walk = np.random.default_rng(0).integers(-1, 2, 3000).cumsum().astype(float)
    spans = [(start, start + 30) for start in range(0, 40 * (30 - shared), 30 - shared)]
    assert (shared_frames(places_of([walk[a:b] for a, b in spans])) == shared_frames(spans)).all()


def test_short_copies_are_found_whatever_the_sign_of_their_zeros():
    found = places_of([[1.0, 0.0], [3.0, 4.0], [1.0, -0.0], [0.0, 1.0]])
    assert shared_frames(found)[0].tolist() == [2, 0, 2, 0]


@pytest.mark.parametrize("kind", ["bits", "steps", "spikes", "rest", "same_start", "padded"])
def test_what_is_alike_by_nature_is_not_shared(kind):
    rng = np.random.default_rng(0)
    noise, opening = rng.normal(size=(500, 80)), rng.normal(size=30)
    xs = {
        "bits": noise > 0,
        "steps": np.sign(noise).cumsum(1),
        "spikes": np.c_[noise[:, :1] * 0, noise > 2, noise[:, :3], noise > 2.2],
        "rest": noise * 0,
        "same_start": np.c_[np.tile(opening, (500, 1)), noise],
        "padded": np.pad(noise, ((0, 0), (40, 40))),
    }[kind]
    assert (pauses_between(places_of(xs.astype(float)))[1] >= 0).all()


def test_rotations_of_one_outline_are_linked():
    outline = np.random.default_rng(0).normal(size=60)
    found = places_of([np.roll(outline, shift) for shift in (0, 20, 40)])
    assert (pauses_between(found)[1] < 0).all()


def test_real_recordings_share_nothing_but_their_copies(real_data):
    sets = [rv.data.FileDataModule(train=one) for one in sorted(real_data.glob("archive/*/"))[::3]]
    for data in [*sets, rv.data.SpokenArabicDigit(root=real_data / "sad")]:
        data.setup("test")
        xs = [x.numpy() for name in ("gallery", "test") for x in data.split(name).sequences()]
        different = np.unique(places_of(xs, 1000), axis=0)
        assert len(different) == len({x.tobytes() for x in xs})
        assert (pauses_between(different)[1] >= 0).all()


@pytest.mark.parametrize(("right", "count"), [(0, 5), (18, 18), (45, 60), (700, 1000)])
def test_the_interval_of_independent_sequences_is_wilsons(right, count):
    expected = (
        pytest.importorskip("scipy.stats").binomtest(right, count).proportion_ci(0.95, "wilson")
    )
    found = share_interval(np.arange(count) < right, np.ones(count))
    assert found == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("people", [3, 6, 20])
def test_the_interval_holds_the_truth_although_people_differ(people):
    rng, totals, held = np.random.default_rng(people), np.full(people, 50), []
    for _ in range(300):
        low, high = share_interval(rng.binomial(50, rng.beta(4, 1, people)), totals)
        held.append(low <= 0.8 <= high)
    assert 0.9 <= np.mean(held) < 1
