"""examples/table.py on files as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from examples.table import train
from torchgan_ct import CTLoss


@pytest.fixture
def cells(rng):
    days = rng.integers(300, size=200)
    return pd.DataFrame(
        {
            "date": (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"),
            "price": [f"{5 * day + rng.normal(0, 20):.2f}" for day in days],
            "size": np.where(rng.random(200) < 0.3, "", rng.integers(50, size=200).astype(str)),
            "zip": rng.choice(["02134", "10001"], 200),
            "note": rng.choice(["NA", "None", "=é, ok"], 200),
        }
    )


def read_output(**settings):
    return pd.read_csv("out/table.csv", dtype=str, na_filter=False, **settings)


@pytest.mark.seeded
def test_cells_stay_as_typed_and_dates_and_gaps_are_learned(run, cells):
    cells.to_csv("in.csv", index=False)
    run("table.py", "in.csv", "--steps=200")
    fake = read_output()
    assert all(set(fake[name]) <= set(cells[name]) for name in cells)
    assert all(set(fake[name]) == set(cells[name]) for name in ("zip", "note"))
    assert abs((fake["size"] == "").mean() - (cells["size"] == "").mean()) < 0.12
    days = pd.to_datetime(fake["date"], dayfirst=True).dt.dayofyear
    assert days.corr(fake["price"].astype(float)) > 0.9


def test_separators_and_number_formats_give_the_clean_result(run, cells):
    cells.to_csv("clean.csv", index=False)
    run("table.py", "clean.csv", "--steps=2")
    expected = read_output()

    def localize(prices):
        return [f"{float(x):,.2f}".translate(str.maketrans(",.", ".,")) for x in prices]

    cells.assign(price=localize(cells["price"])).to_csv(
        "in.csv", sep=";", index=False, encoding="utf-8-sig"
    )
    run("table.py", "in.csv", "--steps=2", "--sep=;", "--decimal=,", "--thousands=.")
    assert read_output(sep=";").equals(expected.assign(price=localize(expected["price"])))


def test_a_table_of_text_alone(run, cells):
    cells[["note"]].to_csv("in.csv", index=False)
    run("table.py", "in.csv", "--steps=2")
    assert set(read_output()["note"]) == set(cells["note"])


def to_text(cells, **columns):
    return cells.assign(**columns).to_csv(index=False)


@pytest.mark.parametrize(
    ("create_text", "message"),
    [
        (lambda x: x.to_csv(sep=";", index=False), "--sep"),
        (lambda x: x.drop(columns="note").to_csv(sep="\t", index=False), "--sep"),
        (lambda x: "Sales in 2024\n" + to_text(x), "title row"),
        (lambda x: "Sales in 2024,,,,\n" + to_text(x), "title row"),
        (lambda x: to_text(x[:0]), "at least 2 rows"),
        (lambda x: to_text(x, size=np.arange(200) % 40).partition("\n")[2], "Add a header"),
        (lambda x: to_text(x, key=[f"user{i}" for i in range(200)]), "Column 'key'"),
        (lambda x: to_text(x, key=range(200)), "Column 'key'"),
        (lambda x: to_text(x, price=x["price"].mask(x.index == 3, "tbd")), "row 5 has 'tbd'"),
        (lambda x: to_text(x, price=[f"{1000 + i % 20:,}" for i in range(200)]), "has '1,000'"),
        (
            lambda x: to_text(x, date=[f"0{1 + i % 9}/0{1 + i % 7}/2024" for i in range(200)]),
            "day or the month",
        ),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_writes_nothing(
    run, capsys, cells, create_text, message
):
    Path("in.csv").write_text(create_text(cells), encoding="utf-8")
    with pytest.raises(SystemExit):
        run("table.py", "in.csv")
    assert message in capsys.readouterr().err.splitlines()[-1] and not Path("out").exists()


def test_an_outlier_keeps_its_rate_under_a_repeated_index(rng):
    half = pd.DataFrame({"x": rng.normal(size=250), "y": rng.normal(size=250)})
    table = pd.concat([half, half + 1])
    table.iloc[0, 0] = 100
    fake = train(table, CTLoss(), steps=20)(50_000)
    assert 0.5 < 500 * (fake["x"] == 100).mean() < 1.5
