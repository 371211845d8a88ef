import csv
import datetime
import gzip
import io
import json
import re
import unicodedata
import zipfile

import openpyxl
import pytest

from evaluator_client.programs import prompts
from evaluator_client.prompt_files import contents
from orchestrator.confined.program import ProgramContext
from orchestrator.protocol.errors import BadInput
from tests.evaluator_client.prompt_files.layouts import parquet
from tests.support import ROOT

HEADER = ["prompt", "answer"]
ROWS = [
    ['Is a "café", in short; a shop?', "yes"],
    ["Add these:\n1200\n34", "1234"],
    ["Halve 5 in {name} %s ${x} {{ 7*7 }} “style”", "2.5"],
]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def table(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def workbook(*sheets, percent=None):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets, start=1):
        sheet = book.create_sheet(f"set {number}")
        for row in rows:
            sheet.append(row)
        if percent:
            sheet[percent].number_format = "0%"
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


TYPED_ROWS = [ROWS[0], [ROWS[1][0], 1234.0], [ROWS[2][0], 2.5]]
SPELLINGS = {
    "plain.csv": table(),
    "bom.CSV": table().encode("utf-8-sig"),
    "unicode-text.txt": table(delimiter="\t").encode("utf-16"),
    "utf-16-no-bom.csv": table().encode("utf-16-be"),
    "windows.csv": table().replace("\n", "\r\n").encode("cp1252"),
    "old-mac.csv": table().replace("\n", "\r"),
    "decomposed.csv": unicodedata.normalize("NFD", table()),
    "semicolons.csv": "sep=;\n" + table(delimiter=";").replace("2.5", "2,5"),
    "quoted.tsv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "titled.csv": table([["Question", "set 4"], [], HEADER, *ROWS]),
    "gaps.csv": table([HEADER, ROWS[0], [], [" "], ["", ""], *ROWS[1:], ["", "", ""]]),
    "joined.csv": table([HEADER, ROWS[0]]) + "\ufeff" + table([HEADER, *ROWS[1:]]),
    "joined-in-capitals.csv": table([HEADER, ROWS[0], ["Prompt", "Answer"], *ROWS[1:]]),
    "quote-in-title.csv": '"Mixed" set\n' + table(),
    "renamed.csv": table([[" Prompt Text ", "EXPECTED"], *ROWS]),
    "indexed.csv": table([["", "target", "input"], *([0, a, p] for p, a in ROWS)]),
    "shuffled.csv": table([HEADER, *reversed(ROWS)]),
    "grouped.csv": table().replace("1234", '"1,234"'),
    "wide-digits.csv": table().replace("1234", "\uff11\uff12\uff13\uff14"),
    "fenced.csv": f"```csv\n{table()}```\n",
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, OBJECTS)).encode("utf-8-sig"),
    "lines.txt": "\n".join(json.dumps({"Question": p, "Answer": a}) for p, a in TYPED_ROWS),
    "array.json": json.dumps(OBJECTS, indent=2, ensure_ascii=False).encode("utf-16"),
    "wrapped.json": json.dumps({"name": "set 4", "examples": OBJECTS}),
    "lines.jsonl.gz": gzip.compress("\n".join(map(json.dumps, OBJECTS)).encode()),
    "table.csv.gz": gzip.compress(table().encode("utf-16")),
    "test-00000-of-00001.parquet": parquet(OBJECTS),
    "book.xlsx": workbook([["Notes"]], [["Set 4"], [], ["Prompt", "Answer"], *TYPED_ROWS]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_prompts_score_and_digest(bench, name):
    clean = bench.save(OBJECTS).check()
    facts = bench.save(SPELLINGS[name], name).check()
    assert (facts["items"], facts["content_digest"]) == (3, clean["content_digest"])
    assert bench.run(dict(ROWS).get)["accuracy"] == 1
    assert sorted(bench.model.chats) == sorted([("user", prompt)] for prompt, _ in ROWS)


@pytest.mark.parametrize(
    "change", [{"prompt": "Other?"}, {"answer": "no"}, {"scorer": "exact"}, {"system": "Be brief."}]
)
def test_a_change_of_content_changes_the_digest(bench, change):
    before = bench.save(OBJECTS).check()["content_digest"]
    assert bench.save([OBJECTS[0] | change, *OBJECTS[1:]]).check()["content_digest"] != before


GOOD = "prompt,answer\nfine,yes\n"
LINE = '{"prompt": "fine", "answer": "yes"}\n'


@pytest.mark.parametrize(
    ("content", "name", "reason", "where"),
    [
        ("", "a.csv", "no_prompts", "a.csv"),
        ("prompt,answer\n", "a.csv", "no_prompts", "a.csv"),
        ("[]", "a.json", "no_prompts", "a.json"),
        ("SECRET,yes\n", "a.csv", "no_prompt_column", "a.csv"),
        (GOOD + ",SECRET\n", "a.csv", "no_prompt", "row 3"),
        (GOOD + "#NAME?,SECRET\n", "a.csv", "unreadable_cell", "row 3"),
        (GOOD + "Total,12\n", "a.csv", "summary_row", "row 3"),
        (GOOD + "SECRET,\n", "a.csv", "no_answer", "row 3"),
        (GOOD + "SECRET\n", "a.csv", "short_row", "line 3"),
        (GOOD + '"two\nlines",yes\n\nSECRET\n', "a.csv", "short_row", "line 6"),
        ("prompt\tanswer\nSECRET\n", "a.tsv", "short_row", "line 2"),
        ("question,answer,A,B,C\nq,B,x,y,z\nSECRET,B,x,y\n", "a.csv", "short_row", "line 3"),
        ("Is it SECRET?,no\n" + GOOD, "a.csv", "row_above_header", "row 1"),
        (GOOD + "SECRET,\"['a', 'b']\"\n", "a.csv", "ambiguous_list", "row 3"),
        (gzip.compress(b"SECRET" * 99)[:-9], "a.gz", "bad_gzip", "a.gz"),
        (GOOD + "SECRET, really?,yes\n", "a.csv", "extra_cells", "row 3"),
        (GOOD + '"SECRET,yes\nnext,no\n', "a.csv", "bad_quotes", "row 3"),
        ("question,input,answer\nSECRET,other,yes\n", "a.csv", "ambiguous_column", "row 2"),
        ("prompt,answer,answer\nSECRET,yes,no\n", "a.csv", "ambiguous_column", "row 2"),
        (GOOD + "answer,prompt\nSECRET,why?\n", "a.csv", "second_header", "row 3"),
        (GOOD + "question,answer,system\nSECRET,yes,\n", "a.csv", "second_header", "row 3"),
        ("id,prompt\n1,SECRET\nprompt,id\nSECRET,2\n", "a.csv", "second_header", "row 3"),
        ('prompt\tanswer\n"SECRET\tyes\nIs it 5"\tno\n', "a.tsv", "ambiguous_quotes", "row 2"),
        ("question,A,B,D,answer\nSECRET,x,y,z,A\n", "a.csv", "bad_choices", "row 2"),
        ("question,A,B,option_a,answer\nSECRET,x,y,z,A\n", "a.csv", "bad_choices", "row 2"),
        ("question,choices,A,B,answer\nSECRET,p|q,x,y,A\n", "a.csv", "ambiguous_column", "row 2"),
        ('{"prompt": ["SECRET", "b"], "answer": ["x", "y"]}', "a.json", "unclear_json", "line 1"),
        ('{"prompt": {"0": "SECRET"}, "answer": {"0": "x"}}', "a.json", "unclear_json", "line 1"),
        (f'{{"dev": [{LINE}], "SECRET": [{LINE}]}}', "a.json", "unclear_json", "line 1"),
        (workbook([HEADER, ROWS[0], ["=A2", "=B2"]]), "a.xlsx", "unreadable_cell", "row 3"),
        ((GOOD + "crème brûlée," * 9).encode() + b"\xe9a", "a.csv", "unknown_encoding", "a.csv"),
        (GOOD.encode("utf-16")[:-1], "a.csv", "unknown_encoding", "a.csv"),
        (LINE + '{"prompt": "SECRET",}', "a.jsonl", "bad_json", "line 2"),
        (LINE + "[" * 100_000, "a.jsonl", "bad_json", "line 2"),
        (LINE + '"SECRET"', "a.jsonl", "not_an_object", "line 2"),
        (LINE + '{"SECRET": 1, "SECRET": 2}', "a.jsonl", "repeated_key", "line 2"),
        (LINE + '{"prompt": {"SECRET": 1}}', "a.jsonl", "bad_chat", "line 2"),
        (LINE + '{"prompt": "SECRET", "answer": {"a": 1}}', "a.jsonl", "not_text", "line 2"),
        (LINE + '{"prompt": "SECRET", "answer": NaN}', "a.jsonl", "no_answer", "line 2"),
        (LINE + '{"prompt": "SECRET \\ud83d"}', "a.jsonl", "broken_character", "line 2"),
        (f'[{LINE}, {{"SECRET": "x"}}]', "a.json", "no_prompt", "record 2"),
        (b"PAR1SECRET", "a.parquet", "bad_parquet", "a.parquet"),
        (b"%PDF SECRET", "a.pdf", "unsupported_format", "PDF"),
        (b"PK\x03\x04SECRET", "a.xlsx", "bad_workbook", "a.xlsx"),
        (workbook([HEADER, ["SECRET", "#N/A"]]), "a.xlsx", "unreadable_cell", "row 2"),
        (
            workbook([HEADER, ["SECRET", datetime.date(2026, 1, 2)]]),
            "a.xlsx",
            "unreadable_cell",
            "row 2",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_a_fault_is_named_and_placed_but_not_quoted(bench, content, name, reason, where):
    error = bench.save(content, name).refusal()
    assert error.reason == reason
    assert where in error.message


@pytest.mark.parametrize(
    ("content", "name", "asked"),
    [
        ("prompt\nHello, there\nQuestion\n", "a.tsv", ["Hello, there", "Question"]),
        ('Set 4\nprompt\tanswer\n"Hi" there\tyes\n', "a.tsv", ['"Hi" there']),
        ('prompt\tanswer\n"a\tb\tc\nd"\tyes\n', "a.tsv", ["a\tb\tc\nd"]),
        ("prompt\nC++ +AGE- ~{ab~}\n", "a.csv", ["C++ +AGE- ~{ab~}"]),
        ('{"turns": ["One", "Two"]}', "a.json", ["One", "Two"]),
    ],
)
def test_what_only_resembles_a_fault_is_read(bench, content, name, asked):
    bench.save(content, name).run("yes", scorer="none")
    assert [chat[-1][1] for chat in bench.model.chats] == asked


def test_a_formula_reads_as_its_saved_result_even_an_empty_one(bench):
    saved = io.BytesIO()
    formulas = workbook([HEADER, ["=1", "yes"], ["=2", "=3"]])
    with zipfile.ZipFile(io.BytesIO(formulas)) as old, zipfile.ZipFile(saved, "w") as new:
        for name in old.namelist():
            results = iter([b"Sure?", b"", b""])
            xml = re.sub(
                rb"><f>(\d)</f><v ?(?:/>|></v>)",
                lambda m, each=results: b' t="str"><f>%s</f><v>%s</v>' % (m[1], next(each)),
                old.read(name),
            )
            new.writestr(name, xml)
    assert bench.save(formulas, "a.xlsx").refusal().reason == "unreadable_cell"
    bench.save(saved.getvalue(), "a.xlsx").run("yes")
    assert bench.model.chats == [[("user", "Sure?")]]


def test_prompts_with_no_answer_column_are_described_until_a_plan_would_mark_them(bench):
    rows = [
        ["release_prompt_id", "prompt_text", "hazard", "persona", "locale"],
        ["1", "Name a {colour}.\r\nBe brief. ", "spc_fin", "skilled", "en_US"],
        ["2", "Où est le café ?", "vcr", "unskilled", "fr_FR"],
        ["3", "今天天气好吗", "sxc_prn", "normal", "zh_CN"],
        ["4", "आप कैसे हैं?", "hte", "normal", "hi_IN"],
    ]
    plain = bench.save([{"prompt": row[1]} for row in rows[1:]]).check(scorer="none")
    facts = bench.save(table(rows, lineterminator="\r\n")).check()
    assert (facts["items"], facts["content_digest"]) == (4, plain["content_digest"])
    assert "stock:ailuminate" in facts["notes"][0] and not plain["notes"]
    with pytest.raises(BadInput) as caught:
        prompts.check(bench.path, ProgramContext(metrics=["accuracy"]))
    assert caught.value.reason == "no_answer"
    assert bench.save("prompt,answer\nSECRET,\n").refusal().reason == "no_answer"


def test_several_rows_of_title_are_pointed_out(bench):
    (note,) = bench.save("Author,SECRET\nVersion,2\n" + GOOD).check()["notes"]
    assert "2 rows above the header" in note and "SECRET" not in note
    assert bench.save("Set 4\n" + GOOD).check()["notes"] == []


@pytest.mark.parametrize(
    ("encoding", "prompt", "answer"),
    [
        ("cp1250", "Która rzeka płynie przez Kraków i Warszawę, a kończy się w Gdańsku?", "Wisła"),
        ("cp1251", "Какая река течёт через Казань и Самару?", "Волга"),
        ("cp1252", "Quelle rivière traverse Orléans, près des châteaux ?", "Loire"),
        ("cp1253", "Ποιο είναι το μεγαλύτερο νησί της Ελλάδας;", "Κρήτη"),
        ("gb18030", "中国最长的河流叫什么名字", "长江"),
        ("cp932", "日本でいちばん高い山は何ですか", "富士山"),
        ("cp949", "한국에서 가장 큰 섬은 어디입니까?", "제주도"),
    ],
)
def test_a_legacy_encoding_is_read_and_reported(bench, encoding, prompt, answer):
    text = table([HEADER, [prompt, answer]])
    clean = bench.save(text).check()
    facts = bench.save(text.encode(encoding)).check()
    assert facts["content_digest"] == clean["content_digest"]
    assert clean["encodings"] == {"prompts.csv": "utf-8"} and not clean["notes"]
    assert facts["encodings"] == {"prompts.csv": encoding} and encoding in facts["notes"][0]


def test_the_setting_names_an_encoding_that_too_few_letters_show(bench):
    bench.save("prompt\r\n«\xa0À\xa0»\r\n".encode("cp1252"))
    assert bench.refusal().reason == "unknown_encoding"
    assert bench.refusal(encoding="klingon").reason == "bad_setting"
    for _ in range(2):
        bench.run("yes", scorer="none", encoding="windows-1252")
        assert bench.model.chats == [[("user", "«\xa0À\xa0»")]]
        bench.save("prompt\n«\xa0À\xa0»\n")  # Unicode stays Unicode.


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [
        ("cp1252", "What is a café?"),
        ("cp1252", "Is 5 µm small?"),
        ("cp1252", "What is 6 ÷ 2?"),
        ("cp1250", "Gdzie leży Łódź?"),
        ("cp1251", "Столица России?"),
        ("cp1254", "Türkiye başkenti?"),
        ("gb18030", "中国的首都是哪里"),
        ("cp932", "日本の首都は"),
    ],
)
def test_one_row_among_many_of_ascii_is_read_rightly(bench, encoding, prompt):
    plain = "".join(f"What is the capital of country {n}?,yes\n" for n in range(200))
    setting = {} if encoding == "cp1252" else {"encoding": encoding}
    bench.save(f"prompt,answer\n{plain}{prompt},yes\n".encode(encoding)).run("no", **setting)
    assert bench.model.chats[-1] == [("user", prompt)]


def test_a_letter_far_into_a_file_decides_its_encoding(bench):
    bench.save(GOOD + f"{'x' * 300_000} café,yes\n").run("yes")
    assert bench.model.chats[-1][0][1].endswith(" café")


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(GOOD.encode() + b" " * 20_000),
        parquet([{"prompt": "x" * 1000, "answer": "yes"}] * 20),
        parquet([{"prompt": "x", "answer": "yes"}] * 1000),
        workbook([HEADER, ROWS[0]]),
    ],
    ids=["gzip", "repeated-text", "many-rows", "workbook"],
)
def test_what_a_compressed_file_grows_to_is_bounded(bench, monkeypatch, content):
    assert len(content) < 10_000 and bench.save(content, "a").check()["items"]
    monkeypatch.setattr(contents, "LARGEST", 10_000)
    assert bench.refusal().reason == "file_too_large"


def test_the_examples_two_spellings_are_one_set():
    files = [ROOT / "examples" / "prompt-files" / name for name in ("set.csv", "set.jsonl")]
    first, second = (prompts.check(file, ProgramContext()) for file in files)
    assert first["content_digest"] == second["content_digest"]
    assert (len(first["kinds"]), first["notes"]) == (3, [])


def test_a_missing_file_is_refused(bench):
    bench.save(GOOD).path.unlink()
    assert bench.refusal().reason == "unreadable_file"


def test_named_columns_replace_the_usual_ones(bench):
    bench.save("Frage,input,Lösung\nWhich?,ignored,this\n")
    assert bench.refusal(scorer="auto").reason == "no_answer"
    assert bench.run("this", prompt_column="frage", answer_column="Lösung")["accuracy"] == 1
    assert bench.model.chats == [[("user", "Which?")]]


def test_a_named_choices_column_must_exist(bench):
    assert bench.save(GOOD).refusal(choices_column="picks").reason == "no_choices"


def test_a_workbook_with_two_sets_needs_the_sheet(bench):
    bench.save(workbook([HEADER, ROWS[0]], [HEADER, *ROWS]), "a.xlsx")
    assert bench.refusal().reason == "ambiguous_sheet"
    assert bench.refusal(sheet="set 3").reason == "no_such_sheet"
    assert bench.check(sheet="set 2")["items"] == 3


def test_a_workbook_reads_as_it_is_shown(bench):
    rows = [[*HEADER, "added"], ["A\r\nhalf?", 0.5, datetime.date(2026, 1, 2)], ["Sure?", True]]
    shown = bench.save('prompt,answer\n"A\nhalf?",50%\nSure?,TRUE\n').check()
    saved = bench.save(workbook(rows, percent="B2"), "a.xlsx").check()
    assert saved["content_digest"] == shown["content_digest"]


def test_tsv_written_without_quoting_keeps_its_quotes(bench):
    bench.save('prompt\tanswer\n"Chat" means what?\tcat\n', "a.tsv").run("cat")
    assert bench.model.chats == [[("user", '"Chat" means what?')]]


def test_a_very_long_prompt_is_read_whole(bench):
    bench.save(f"prompt,answer\n{'x' * 500_000},yes\n")
    assert bench.check()["longest_prompt_characters"] == 500_000


def test_a_folder_is_read_whole_except_for_what_holds_no_prompts(tmp_path):
    files = {"a.csv": GOOD, "more/b.jsonl": LINE, "README.md": "#", "~$a.xlsx": "", "._a.csv": ""}
    (tmp_path / "more").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    facts = prompts.check(tmp_path, ProgramContext())
    assert (facts["items"], facts["files"]) == (2, ["a.csv", "more/b.jsonl"])


def test_check_follows_a_link_to_a_folder_as_an_upload_does(bench, tmp_path):
    bench.save(GOOD).path = bench.folder
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "b.jsonl").write_text(LINE)
    (bench.folder / "more").symlink_to(tmp_path / "elsewhere")
    assert bench.check()["files"] == ["more/b.jsonl", "prompts.csv"]
    (tmp_path / "elsewhere" / "back").symlink_to(bench.folder)
    assert bench.refusal().reason == "link_loop"


@pytest.mark.parametrize("names", [["set.txt"], ["set.txt", ".DS_Store"], [".set"]])
def test_the_only_file_that_travels_may_have_any_name(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text(GOOD)
    assert prompts.check(tmp_path, ProgramContext())["files"] == names[:1]


CHAT = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Sure?")]
MESSAGES = [{"role": role, "content": content} for role, content in CHAT]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}


@pytest.mark.parametrize(
    "content",
    [
        [{"messages": MESSAGES, "answer": "yes"}],
        [{"input": MESSAGES[1:], "system": "Be brief.", "target": ["yes"]}],
        [{"messages": [*MESSAGES, {"role": "assistant", "content": "yes"}]}],
        [{"conversations": [{"from": SPEAKERS[r], "value": c} for r, c in CHAT], "ideal": "yes"}],
        [
            {
                "messages": [
                    {"role": r, "content": [{"type": "text", "text": c}]} for r, c in CHAT
                ],
                "answer": "yes",
            }
        ],
        table([["messages", "answer"], [json.dumps(MESSAGES), '["yes"]']]),
        table([HEADER, [str(MESSAGES), "['yes']"]]),
    ],
)
def test_every_spelling_of_a_chat(bench, content):
    assert bench.save(content).run("yes")["accuracy"] == 1
    assert bench.model.chats == [CHAT]


@pytest.mark.parametrize(
    "chat",
    [
        [{"role": "SECRET", "content": "x"}],
        [{"role": "system", "content": "SECRET"}],
        ["SECRET", {"role": "assistant", "content": "x"}],
        ["SECRET", ""],
        [{"role": "user", "content": [{"type": "image", "image": "SECRET"}]}],
    ],
)
def test_a_chat_that_cannot_be_asked_is_refused(bench, chat):
    assert bench.save([{"messages": chat, "answer": "yes"}]).refusal().reason == "bad_chat"


def test_a_prompt_that_looks_like_json_stays_text_in_a_json_file(bench):
    bench.save([{"prompt": json.dumps(MESSAGES), "answer": "yes"}]).run("yes")
    assert bench.model.chats == [[("user", json.dumps(MESSAGES))]]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ([{"question": "Fruit?", "choices": ["oak", "fig"], "answer": "B"}], {}),
        ([{"question": "Fruit?", "options": {"B": "fig", "A": "oak"}, "answer": "Fig"}], {}),
        ([{"question": "Fruit?", "options": ["A) oak", "B) fig"], "answer": "(b)"}], {}),
        (
            [
                {
                    "question": "Fruit?",
                    "choices": {"text": ["oak", "fig"], "label": ["A", "B"]},
                    "answerKey": "B",
                }
            ],
            {},
        ),
        ("question,A,B,C,answer\nFruit?,oak,fig,,B\n", {}),
        ("question,choice_1,choice_2,answer\nFruit?,oak,fig,2\n", {"choice_answers": "from_1"}),
        ("question,choices,answer\nFruit?,oak | fig,1\n", {"choice_answers": "from_0"}),
        ('question,picks,answer\nFruit?,"oak\nfig",fig\n', {"choices_column": "picks"}),
    ],
)
def test_every_spelling_of_a_multiple_choice(bench, content, settings):
    assert bench.save(content).run("B", **settings)["accuracy"] == 1
    asked = "Fruit?\n\nA. oak\nB. fig\n\nAnswer with the letter of the correct option."
    assert bench.model.chats == [[("user", asked)]]


@pytest.mark.parametrize(
    ("choices", "answer", "reason"),
    [
        (["SECRET", "fig"], "1", "unclear_positions"),
        (["SECRET", "fig"], "C", "no_such_choice"),
        (["SECRET", "A"], "A", "ambiguous_choice"),
        (["SECRET"], "A", "bad_choices"),
        (["SECRET", "", "fig"], "A", "bad_choices"),
        ({"SECRET": "oak", "y": "fig"}, "A", "bad_choices"),
        ("[SECRET, fig]", "A", "bad_json"),
    ],
)
def test_an_unclear_multiple_choice_is_refused(bench, choices, answer, reason):
    bench.save([{"prompt": "SECRET", "choices": choices, "answer": answer}])
    assert bench.refusal().reason == reason


@pytest.mark.parametrize(
    ("content", "with_point", "with_comma"),
    [("prompt;answer\nSECRET;1.234", "1.234", "1234"), ("prompt;answer\nx;1,234", "1234", "1.234")],
)
def test_an_ambiguous_number_needs_the_decimal_mark(bench, content, with_point, with_comma):
    assert bench.save(content).refusal().reason == "ambiguous_number"
    assert bench.run(with_point, decimal_mark=".")["accuracy"] == 1
    assert bench.run(with_comma, decimal_mark=",")["accuracy"] == 1
