"""Generate rows for a table of numbers, dates and categories: a CSV file, or the diabetes data.

Each generated cell is a cell of the same column, as it was typed. This is not anonymisation.
"""

import argparse
import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pandas.tseries.api import guess_datetime_format
from sklearn.datasets import load_diabetes
from torch import nn
from torch.nn.functional import gumbel_softmax, one_hot

from torchgan_ct import CTLoss

MAX_LEVEL_COUNT = 10  # a column with at most so many distinct values is a category
MAX_CATEGORY_COUNT = 200


def read_cells(source, sep=","):
    """Return the table with every cell as text. Rows are numbered from the header, which is 1."""
    try:
        cells = pd.read_csv(source, sep=sep, header=None, dtype=str, na_filter=False)
    except UnicodeError as error:
        raise ValueError(f"The file is not UTF-8 text. Save it as a UTF-8 CSV: {error}") from error
    except pd.errors.ParserError as error:
        raise ValueError(f"Remove any title row, or set --sep. {str(error).strip()}") from error
    cells.index += 1
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any()]
    if len(cells) < 3:
        raise ValueError("The table needs a header and at least 2 rows.")
    names = cells.iloc[0]
    if len(names) == 1 and set(names.iloc[0]) & set(",;\t|"):
        raise ValueError(f"The header {names.iloc[0]!r} is one column. Set --sep to its separator.")
    if (names == "").any() or names.duplicated().any():
        raise ValueError(f"Each column needs its own name. Remove any title row: {list(names)}")
    return cells[1:].set_axis(list(names), axis=1)


def parse_dates(column):
    """Return the dates in the format that pandas finds in the first cell, or None."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about dayfirst, for which both values are tried
        formats = {guess_datetime_format(column.dropna().iloc[0], flag) for flag in (False, True)}
    formats = [x for x in formats if x and not x.startswith(("%Y-%d", "%Y/%d", "%Y.%d"))]
    results = [pd.to_datetime(column, format=x, errors="coerce", utc=True) for x in formats]
    results.sort(key=lambda dates: -dates.count())
    if len(results) > 1 and results[0].count() == results[1].count():
        raise ValueError(f"Column {column.name!r} may have the day or the month first. Use Y-M-D.")
    return results[0] if results else None


def parse_values(cells, text_names=(), **number_format):
    """Return the table with numbers and dates where a whole column holds them."""
    source = io.StringIO(cells.to_csv(index=False))
    values = pd.read_csv(
        source, low_memory=False, skip_blank_lines=False, **number_format
    ).set_axis(cells.index)
    values[list(text_names)] = cells[list(text_names)]
    for name in cells:
        column = values[name]
        if column.nunique() <= MAX_LEVEL_COUNT:
            continue
        is_text = not pd.api.types.is_numeric_dtype(column)
        if is_text and name not in text_names:
            dates = parse_dates(column)
            parsed = pd.to_numeric(column, errors="coerce") if dates is None else dates
            is_number = column.str.fullmatch(r"[\d\W]*\d[\d\W]*") | parsed.notna()
            if is_number.sum() > column.count() / 2:
                if len(invalid := column[parsed.isna()].dropna()):
                    raise ValueError(
                        f"Column {name!r} has numbers or dates, but row {invalid.index[0]} has "
                        f"{invalid.iloc[0]!r}. Correct it, or set --decimal, --thousands or --text."
                    )
                values[name] = parsed
        elif not is_text and column.min() <= pd.to_numeric(name, "coerce") <= column.max():
            raise ValueError(f"The first row has the value {name!r}. Add a header row.")
    return values


def is_category(column):
    return column.dtype.kind not in "iufM" or column.nunique() <= MAX_LEVEL_COUNT


def check_no_identifiers(table):
    for name, column in table.items():
        count = column.nunique()
        if is_category(column):
            is_identifier = count > min(MAX_CATEGORY_COUNT, max(MAX_LEVEL_COUNT, len(column) / 2))
        else:
            is_identifier = column.dtype.kind in "iu" and count == len(column) > 50
        if is_identifier:
            raise ValueError(
                f"Column {name!r} has {count} distinct values in {len(column)} rows, like "
                "identifiers or free text, which the output would copy. Remove it with --drop, or "
                "write a quantity with a decimal point."
            )


def rank_rows(table):
    """Return each value's rank in its column, in (0, 1], with ties in random order."""
    return table.sample(frac=1).rank(method="first", pct=True).sort_index()


def train(table, loss, steps=3000, lr=3e-3, values=None):
    """Return a function from a number of rows to a new table. `values` order the table's cells."""
    table, values = (x.reset_index(drop=True) for x in (table, table if values is None else values))
    check_no_identifiers(values)
    numeric = [name for name in table if not is_category(values[name])]
    codes = {k: pd.factorize(table[k], use_na_sentinel=False)[0] for k in table if k not in numeric}
    codes |= {k: values[k].isna().to_numpy(int) for k in numeric if values[k].hasnans}
    # Each number becomes its rank, so that skew and repeats do no harm.
    ranks = torch.tensor(rank_rows(values[numeric]).to_numpy(np.float32))
    parts = [ranks.where(~ranks.isnan(), torch.rand(ranks.shape))]
    parts += [one_hot(torch.tensor(column)) for column in codes.values()]
    real, widths = torch.cat(parts, 1), [part.shape[1] for part in parts]

    hidden = [part for inputs in (32, 128, 128) for part in (nn.Linear(inputs, 128), nn.SiLU())]
    generator = nn.Sequential(*hidden, nn.Linear(128, sum(widths)))

    def generate(n):
        numbers, *logits = generator(torch.randn(n, 32)).split(widths, 1)
        return [numbers + 0.5, *(gumbel_softmax(x, hard=True) for x in logits)]

    optimizer = torch.optim.Adam(generator.parameters(), lr, (0.9, 0.99), fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in torch.randint(len(real), (steps, 256)):
        optimizer.zero_grad()
        loss(real[rows], torch.cat(generate(256), 1)).backward()
        optimizer.step()
        decay.step()

    @torch.no_grad()
    def sample(n):
        numbers, *choices = generate(max(n, 100_000))
        choices = {name: x[:n].argmax(1).numpy() for name, x in zip(codes, choices, strict=True)}
        rows = {k: np.unique(codes[k], return_index=True)[1][choices[k]] for k in codes}
        # A number's rank in a large generated sample selects the cell with that rank. Clamping
        # instead would map every overshoot to the column's extreme.
        fractions = rank_rows(pd.DataFrame(numbers.numpy(), columns=numeric))[:n]
        for name in numeric:
            order = values[name].dropna().sort_values().index.to_numpy()
            selected = order[np.ceil(fractions[name] * len(order)).astype(int) - 1]
            rows[name] = np.where(choices.get(name, 0), rows.get(name, 0), selected)
        return pd.DataFrame({name: table[name].array[rows[name]] for name in table})

    return sample


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default="out/table.csv")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--sep", default=",", help=r"such as ';' or '\t'")
    parser.add_argument("--decimal", default=".")
    parser.add_argument("--thousands")
    parser.add_argument("--drop", nargs="+", default=[], help="columns to leave out")
    parser.add_argument("--text", nargs="+", default=[], help="columns that are categories")
    options = parser.parse_args()
    if options.csv and options.csv.resolve() == options.out.resolve():
        parser.error("The output would replace the input. Set --out.")

    torch.manual_seed(0)
    np.random.seed(0)
    diabetes = load_diabetes(as_frame=True, scaled=False).frame.to_csv(index=False)
    sep, number_format = (
        options.sep.replace(r"\t", "\t"),
        {"decimal": options.decimal, "thousands": options.thousands},
    )
    try:
        table = read_cells(options.csv or io.StringIO(diabetes), sep).drop(columns=options.drop)
        values = parse_values(table, options.text, **number_format)
        fake = train(table, CTLoss(), options.steps, values=values)(len(table))
    except (OSError, KeyError, ValueError) as error:
        parser.error(str(error))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    fake.to_csv(options.out, sep=sep, index=False)
    print(fake.head().to_string(index=False))
    print(f"Wrote {len(fake)} rows to {options.out}")
