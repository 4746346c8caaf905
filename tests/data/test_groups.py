"""The groups of DataFrames, from their column or from the argument."""

import numpy as np
import pandas as pd
import pytest

import lightning_rvsml as rv

IDS, LABELS = ["f", "b", "d", "a", "e", "c"], list("xyxyxy")
GROUPS = ["ann", "ann", "bob", "bob", "eve", "eve"]
EXPECTED = dict(zip(IDS, GROUPS, strict=True))


def table():
    keys = {"id": IDS, "label": LABELS, "group": GROUPS}
    frame = pd.DataFrame({name: np.repeat(values, 3) for name, values in keys.items()})
    return frame.assign(x=np.sin(np.arange(18)))


def listed(frame):
    return [one for _, one in frame.groupby("id", sort=False)]


def groups_of(xs, labels=None, **options):
    data = rv.SequenceDataModule(train=(xs, labels), val_fraction=0, **options)
    data.setup("fit")
    assert data.feature_names == ["x"]
    return data.splits["train"].groups.tolist()


FORMS = {
    "long": lambda frame: frame,
    "indexed": lambda frame: frame.set_index([name for name in ("group", "id") if name in frame]),
    "list": listed,
    "generator": lambda frame: iter(listed(frame)),
    "groupby": lambda frame: frame.groupby("id", sort=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_column_or_the_argument_gives_the_groups(form):
    xs, by_row = FORMS[form], form in ("long", "indexed")
    labels, groups = (table()["label"], table()["group"]) if by_row else (LABELS, GROUPS)
    assert groups_of(xs(table())) == groups_of(xs(table()), labels) == GROUPS
    assert groups_of(xs(table()), groups=groups) == GROUPS
    assert groups_of(xs(table().drop(columns="group")), labels, groups=groups) == GROUPS
    with pytest.raises(rv.InputError, match=r"groups has 'eve' where .* has 'ann'"):
        groups_of(xs(table()), groups=list(groups)[::-1])


def test_a_long_table_takes_a_group_for_each_sequence_where_the_order_is_clear():
    frame = table().drop(columns="group")
    assert groups_of(frame, groups=pd.Series(EXPECTED).sort_index()) == GROUPS
    assert groups_of(frame.assign(id=np.arange(18) // 3), groups=GROUPS) == GROUPS
    with pytest.raises(rv.InputError, match="the groups may follow either order"):
        groups_of(frame, groups=GROUPS)


def test_the_rows_of_a_sequence_have_one_group():
    with pytest.raises(rv.InputError, match="sequence 'f' has two groups"):
        groups_of(table().drop(columns="group"), groups=np.arange(18))


def test_a_wide_table_takes_a_group_for_each_row():
    frame = pd.DataFrame(np.random.default_rng(0).random((6, 40))).add_prefix("t")
    data = rv.SequenceDataModule(train=(frame, LABELS), groups=GROUPS)
    data.setup("fit")
    gallery = data.splits["gallery"]
    assert gallery.groups.tolist() == GROUPS and gallery.lengths.tolist() == [40] * 6
