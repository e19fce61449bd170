import numpy as np
import pytest

from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.schedule import Outcomes, on_record, windows_after, windows_from_scratch
from jobrisk.predictor import JobriskError, Settings
from sites import T0


def outcomes(per_day, days, failure_rate=0.2, users=10**6):
    random, count = np.random.default_rng(0), per_day * days
    ends = T0 + np.sort(random.integers(days * DAY, size=count))
    return Outcomes(random.integers(users, size=count, dtype=np.uint64), ends, random.random(count) < failure_rate)


def some(every, which):
    return Outcomes(every.user[which], every.end[which], every.failed[which])


def lengths_in_days(per_day, days, **settings):
    windows = windows_from_scratch(outcomes(per_day, days), Settings(**settings), trained_at=0)
    return np.diff([window.start for window in windows]) / DAY


def test_a_huge_site_refits_daily():
    assert lengths_in_days(100_000, 16)[-4:] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("users", "failed", "opens"), [(100, True, True), (100, False, False), (1, True, False)])
def test_only_a_wave_of_many_users_failures_opens_a_window_within_the_day(users, failed, opens):
    *_, last = windows_from_scratch(outcomes(1_000, 50, failure_rate=0.01), Settings(), 0)
    wave = Outcomes(np.arange(500, dtype=np.uint64) % users, np.full(500, last.start + 60), np.full(500, failed))
    assert [window.start for window in windows_after(last, wave, Settings())] == [last.start + 61] * opens


def test_the_record_reaches_back_over_enough_outcomes_but_few_windows():
    schedule = windows_from_scratch(outcomes(300, 200), Settings(), 0)
    counts = {window.start: window.outcomes for window in schedule}
    for window in schedule[12:]:
        earlier = on_record(schedule, window.start)
        assert len(earlier) == 5 or window.outcomes - counts[earlier[0]] >= 600
    assert len(earlier) <= 2


def test_a_tiny_site_refits_often_while_young_and_monthly_later():
    lengths = lengths_in_days(20, 700)
    assert 2 < np.median(lengths[4:12]) < 4
    assert lengths[-4:] == pytest.approx(30, abs=0.5)


def test_equal_lengths_fix_the_window():
    assert lengths_in_days(200, 100, window_days=7, max_window_days=7)[-13:] == pytest.approx(7, abs=0.1)


def test_the_first_ten_failures_open_a_window_at_once():
    (every := outcomes(100, 100, failure_rate=0)).failed[-25:] = True
    assert [window.failures for window in windows_from_scratch(every, Settings(), 0)][-3:] == [0, 10, 25]


def test_the_schedule_is_the_same_in_one_go_and_in_steps():
    every = outcomes(300, 40, users=5)
    whole = windows_from_scratch(every, Settings(), 0)
    for cut in T0 + np.arange(1, 40, 3) * DAY:
        early = windows_from_scratch(some(every, every.end < cut), Settings(), 0)
        assert early == [window for window in whole if window.start <= cut]
        rest = some(every, every.end >= early[-1].start // HOUR * HOUR)
        assert early + windows_after(early[-1], rest, Settings()) == whole
    assert all(window.outcomes == np.sum(every.end < window.start) for window in whole)


def test_a_static_method_is_fitted_once_it_has_enough_and_never_again():
    every = outcomes(100, 100)
    assert len(windows_from_scratch(every, Settings(method="coarse"), T0 + 50 * DAY)) == 1
    *thin, last = windows_from_scratch(every, Settings(method="coarse"), T0 + DAY // 2)
    assert thin[-1].outcomes < 200 <= last.outcomes


@pytest.mark.parametrize(
    "settings", [{"method": "best"}, {"window_days": 0}, {"train_days": ()}, {"train_days": (np.nan,)}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(JobriskError, match="should be"):
        Settings(**settings)


def test_a_window_opens_as_soon_as_there_is_enough_to_fit():
    assert 200 in [window.outcomes for window in windows_from_scratch(outcomes(300, 1), Settings(), 0)]


def test_lengths_may_be_any_kind_of_number():
    assert Settings(train_days=np.int64(9), window_days=np.int64(2)) == Settings(train_days=(9.0,), window_days=2.0)
