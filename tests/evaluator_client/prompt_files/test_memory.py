"""A reader's memory follows what the file holds, wherever in the file that lies."""

import gzip
import io
import json
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from evaluator_client.prompt_files import contents, files
from orchestrator.protocol.limits import MIB

ROWS = 500
LAST_ROW, LAST_COLUMN = 2**20, 2**14


def workbook_with(row, column, value):
    book = openpyxl.Workbook()
    book.active.append(["prompt", "answer"])
    for number in range(ROWS):
        book.active.append([f"What follows {number}?", number + 1])
    book.active.cell(row, column, value)
    book.save(data := io.BytesIO())
    return data.getvalue()


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_cell_in_the_last_column_widens_no_row(bench):
    bench.save(workbook_with(1, LAST_COLUMN, "remarks"), "a.xlsx").check()
    facts, peak = peak_of(bench.check)
    assert facts["items"] == ROWS and peak < 16 * MIB
    error = bench.save(workbook_with(7, LAST_COLUMN, "x"), "a.xlsx").refusal()
    assert error.reason == "extra_cells" and "row 7 " in error.message


@pytest.mark.long
def test_a_cell_in_the_last_row_is_found_and_costs_little(bench):
    error, peak = peak_of(bench.save(workbook_with(LAST_ROW, 2, 1), "a.xlsx").refusal)
    assert f"row {LAST_ROW} " in error.message and peak < 40 * MIB


def test_blank_lines_cost_no_row_each(bench):
    content = b"prompt,answer\n" + b"\n" * 100_000 + b"Why?,so\n"
    bench.save(gzip.compress(content), "a.csv.gz").check()
    facts, peak = peak_of(bench.check)
    assert facts["items"] == 1 and peak < 40 * len(content)


def test_a_passage_counts_once_for_each_of_its_questions(bench, monkeypatch):
    questions = [{"question": f"Why {n}?", "answer": "so"} for n in range(50)]
    bench.save(json.dumps({"context": "word " * 200, "qas": questions}), "a.json")
    assert bench.check()["items"] == 50
    monkeypatch.setattr(contents, "LARGEST", 10_000)
    assert bench.refusal().reason == "file_too_large"


def test_a_parquet_category_counts_once_for_each_row(bench, monkeypatch):
    repeated = pyarrow.array(["word " * 2000] * 2000).dictionary_encode()
    table = pyarrow.table({"question": repeated, "answer": ["so"] * 2000})
    pyarrow.parquet.write_table(table, data := io.BytesIO())
    monkeypatch.setattr(contents, "LARGEST", 4 * MIB)
    error, peak = peak_of(bench.save(data.getvalue(), "a.parquet").refusal)
    assert error.reason == "file_too_large" and peak < 4 * MIB


def test_a_file_that_memory_cannot_hold_is_named(bench, monkeypatch):
    def read_file(*_):
        raise MemoryError

    monkeypatch.setattr(files, "read_file", read_file)
    error = bench.save("prompt,answer\nWhy?,so\n").refusal()
    assert error.reason == "out_of_memory" and "prompts.csv" in error.message
