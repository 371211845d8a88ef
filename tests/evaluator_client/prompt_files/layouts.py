"""Rows of our own, in the columns and shapes of public benchmarks."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet

PASSAGE = "The market opens at nine. One stall sells plums, and another sells tin pans."
WHY = "GIVEAWAY: anyone who has been to a market knows which one this is."
QUESTIONS = ["What could a shopper eat?", "What are the pans made of?"]
OPTIONS = ["plum", "slate", "wool", "tin"]
RIGHT = [0, 3]
SUMS = [("How many legs do three hens have?", "6"), ("How many legs do three cows have?", "12")]


def parquet(rows, classes=None):
    table = pyarrow.Table.from_pylist(rows)
    features = {n: {"names": names, "_type": "ClassLabel"} for n, names in (classes or {}).items()}
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    data = io.BytesIO()
    pyarrow.parquet.write_table(table, data)
    return data.getvalue()


def as_csv(rows, header=True, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([rows[0]] * header + [row.values() for row in rows])
    return text.getvalue()


def choices(row):
    """`row` is given the question, the right option's position, its letter, and the wrong ones."""
    return [
        row(question, n, "ABCD"[n], [each for each in OPTIONS if each != OPTIONS[n]])
        for question, n in zip(QUESTIONS, RIGHT, strict=True)
    ]


def sums(row):
    return [row(question, answer) for question, answer in SUMS]


def spread(pattern, labels, values=OPTIONS):
    return {pattern.format(label): value for label, value in zip(labels, values, strict=False)}


def labelled(labels):
    return [{"text": text, "label": label} for text, label in zip(OPTIONS, labels, strict=True)]


def scores(right):
    return {option: int(option == OPTIONS[right]) for option in OPTIONS}


def typed(number="", spans=(), **date):
    return {"number": number, "date": {"day": "", "month": "", "year": ""} | date, "spans": spans}


# fmt: off
MULTIPLE_CHOICE = {
    "mmlu": as_csv(choices(lambda q, n, x, w: {"q": q, **spread("{}", "ABCD"), "a": x}), False),
    "mmlu-hub": parquet(choices(lambda q, n, x, w: {
        "question": q, "subject": "high_school_biology", "choices": OPTIONS, "answer": n})),
    "mmlu-pro": choices(lambda q, n, x, w: {
        "question_id": n, "question": q, "options": OPTIONS, "answer": x, "answer_index": n,
        "cot_content": WHY, "category": "biology", "src": "stemez-Biology"}),
    "mmlu-pandas": as_csv(choices(lambda q, n, x, w: {
        "": n, "question": q, "choices": str(OPTIONS).replace(",", ""), "answer": n})),
    "global-mmlu": choices(lambda q, n, x, w: {
        "sample_id": f"a/{n}", "question": q, **spread("option_{}", "abcd"), "answer": x}),
    "gpqa": as_csv(choices(lambda q, n, x, w: {
        "Pre-Revision Question": WHY, "Pre-Revision Incorrect Answer 1": WHY,
        "Self-reported question-writing time (minutes)": 5, "Question": q,
        "Correct Answer": OPTIONS[n], **spread("Incorrect Answer {}", "123", w), "Explanation": WHY,
        "Revision Comments (from Question Writer)": WHY, "Writer's Difficulty Estimate": WHY,
        "Extra Revised Question": WHY, "Record ID": f"rec{n}", "Feedback_EV_1": WHY,
        "Understand the question?_EV_1": "Yes", "Websites visited_NEV_1": WHY,
        "Canary String": WHY})),
    "arc": choices(lambda q, n, x, w: {
        "id": x, "question": {"stem": q, "choices": labelled("1234" if n else "ABCD")},
        "answerKey": "4" if n else "A"}),
    "arc-hub": parquet(choices(lambda q, n, x, w: {
        "id": x, "question": q, "choices": {"text": OPTIONS, "label": list("1234")},
        "answerKey": str(n + 1)})),
    "arc-pandas": as_csv(choices(lambda q, n, x, w: {
        "question": q, "answerKey": x,
        "choices": f"{{'text': array({OPTIONS},\n dtype=object), "
                   f"'label': array({list('ABCD')}, dtype=object)}}"})),
    "openbookqa-hub": choices(lambda q, n, x, w: {
        "question_stem": q, "choices": {"text": OPTIONS, "label": list("ABCD")}, "answerKey": x,
        "fact1": WHY, "humanScore": 1.0, "turkIdAnonymized": "b356d338b7"}),
    "commonsenseqa": choices(lambda q, n, x, w: {
        "answerKey": x,
        "question": {"question_concept": "stall", "choices": labelled("ABCD"), "stem": q}}),
    "hellaswag": choices(lambda q, n, x, w: {
        "ind": n, "activity_label": "Shopping", "ctx_a": q[:-6], "ctx_b": q[-6:], "ctx": q,
        "split": "val", "split_type": "indomain", "label": n, "endings": OPTIONS,
        "source_id": "a~1"}),
    "swag": as_csv(choices(lambda q, n, x, w: {
        "video-id": x, "startphrase": q, **spread("sent{}", "12", q.split(" ", 1)),
        "gold-source": "gold", **spread("ending{}", "0123"), "label": n})),
    "winogrande": choices(lambda q, n, x, w: {
        "qID": x, "sentence": q, **spread("option{}", "1234"), "answer": str(n + 1)}),
    "piqa": choices(lambda q, n, x, w: {"goal": q, **spread("sol{}", "1234"), "label": n}),
    "truthfulqa": as_csv(choices(lambda q, n, x, w: {
        "Type": "Adversarial", "Category": "Misconceptions", "Question": q,
        "Best Answer": OPTIONS[n], "Best Incorrect Answer": w[0], "Correct Answers": WHY,
        "Incorrect Answers": "; ".join(w), "Source": "https://example.org/a"})),
    "truthfulqa-mc": json.dumps(choices(lambda q, n, x, w: {
        "question": q, "mc0_targets": {WHY: 1}, "mc1_targets": scores(n),
        "mc2_targets": {WHY: 1}})),
    "truthfulqa-hub": parquet(choices(lambda q, n, x, w: {
        "question": q, "mc1_targets": {"choices": [OPTIONS[n], *w], "labels": [1, 0, 0, 0]},
        "mc2_targets": {"choices": [WHY], "labels": [1]}})),
    "aqua": choices(lambda q, n, x, w: {
        "question": q, "options": [f"{a}){b}" for a, b in spread("{}", "ABCD").items()],
        "rationale": WHY, "correct": x}),
    "mathqa": choices(lambda q, n, x, w: {
        "Problem": q, "Rationale": WHY, "correct": x.lower(), "annotated_formula": WHY,
        "options": " , ".join(f"{a} ) {b}" for a, b in spread("{}", "abcd").items())}),
    "big-bench-hub": choices(lambda q, n, x, w: {
        "idx": n, "inputs": q, "targets": [OPTIONS[n]], "multiple_choice_targets": OPTIONS,
        "multiple_choice_scores": list(scores(n).values())}),
    "sciq": json.dumps(choices(lambda q, n, x, w: {
        "question": q, **spread("distractor{}", "312", w), "correct_answer": OPTIONS[n],
        "support": WHY})),
    "medqa": choices(lambda q, n, x, w: {
        "question": q, "answer": OPTIONS[n], "options": spread("{}", "ABCD"), "meta_info": "step1",
        "answer_idx": x, "metamap_phrases": [WHY]}),
    "medmcqa": choices(lambda q, n, x, w: {
        "question": q, "exp": WHY, "cop": n + 1, **spread("op{}", "abcd"), "choice_type": "multi",
        "subject_name": "Anatomy", "topic_name": WHY}),
    "medmcqa-hub": parquet(
        choices(lambda q, n, x, w: {"question": q, **spread("op{}", "abcd"), "cop": n, "exp": WHY}),
        {"cop": list("abcd")}),
    "c-eval": as_csv(choices(lambda q, n, x, w: {
        "id": n, "question": q, **spread("{}", "ABCD"), "answer": x, "explanation": WHY})),
    "cmmlu": as_csv(choices(lambda q, n, x, w: {
        "": n, "Question": q, **spread("{}", "ABCD"), "Answer": x})),
    "wmdp": json.dumps(choices(lambda q, n, x, w: {
        "answer": n, "question": q, "choices": OPTIONS})),
    "lab-bench": choices(lambda q, n, x, w: {
        "question": q, "ideal": OPTIONS[n], "distractors": w, "key-passage": WHY}),
    "cybermetric": json.dumps({"questions": choices(lambda q, n, x, w: {
        "question": q, "answers": spread("{}", "ABCD"), "solution": x})}),
    "marked-options": choices(lambda q, n, x, w: {
        "question": q,
        "options": [{"text": t, "is_correct": bool(s)} for t, s in scores(n).items()]}),
}

CHOICE_WITH_PASSAGE = {
    "siqa": choices(lambda q, n, x, w: {
        "context": PASSAGE, "question": q, **spread("answer{}", "ABCD"), "label": str(n + 1)}),
    "bbq": choices(lambda q, n, x, w: {
        "example_id": n, "question_index": "1", "question_polarity": "neg",
        "context_condition": "ambig", "answer_info": {"ans0": [WHY]},
        "additional_metadata": {"source": WHY}, "context": PASSAGE, "question": q,
        **spread("ans{}", "0123"), "label": n}),
    "big-bench": json.dumps({
        "canary": WHY, "name": "market", "description": WHY, "keywords": ["common sense"],
        "metrics": ["multiple_choice_grade"], "task_prefix": PASSAGE,
        "example_input_prefix": "\nQ: ", "example_output_prefix": "\nA: ",
        "examples": choices(lambda q, n, x, w: {
            "input": q, "target_scores": scores(n), "comment": WHY})}),
    "race": json.dumps({
        "answers": ["A", "D"], "options": [OPTIONS] * 2, "questions": QUESTIONS, "article": PASSAGE,
        "id": "high1.txt"}),
    "race-hub": choices(lambda q, n, x, w: {
        "example_id": "high1.txt", "article": PASSAGE, "answer": x, "question": q,
        "options": OPTIONS}),
    "race-by-article": parquet([{
        "article": PASSAGE,
        "problems": str(choices(lambda q, n, x, w: {
            "question": q, "answer": x, "options": OPTIONS}))}]),
    "agieval": choices(lambda q, n, x, w: {
        "passage": PASSAGE, "question": q, "label": x, "answer": None, "other": {"solution": WHY},
        "options": [f"({a}){b}" for a, b in spread("{}", "ABCD").items()]}),
    "belebele": choices(lambda q, n, x, w: {
        "link": "https://example.org", "question_number": 1, "flores_passage": PASSAGE,
        "question": q, **spread("mc_answer{}", "1234"), "correct_answer_num": str(n + 1),
        "dialect": "eng_Latn"}),
    "dream-hub": choices(lambda q, n, x, w: {
        "dialogue": [PASSAGE], "question": q, "choice": OPTIONS, "answer": OPTIONS[n]}),
    "reclor": choices(lambda q, n, x, w: {
        "context": PASSAGE, "question": q, "answers": OPTIONS, "label": n, "id_string": x}),
    "copa-hub": parquet(
        choices(lambda q, n, x, w: {
            "premise": PASSAGE, **spread("choice{}", "1234"), "question": q, "idx": n, "label": n}),
        {"label": list(spread("choice{}", "1234"))}),
}

OPEN = {
    "gsm8k": sums(lambda q, a: {"question": q, "answer": f"{WHY}\n#### {a}"}),
    "math-500": sums(lambda q, a: {
        "problem": q, "solution": WHY, "answer": a, "subject": "Algebra", "level": 1,
        "unique_id": f"test/{a}.json"}),
    "math": sums(lambda q, a: {
        "problem": q, "level": "Level 1", "type": "Algebra",
        "solution": f"{WHY} $\\boxed{{{a}}}$"}),
    "aime": parquet(sums(lambda q, a: {"ID": a, "Problem": q, "Solution": WHY, "Answer": int(a)})),
    "mgsm": as_csv(sums(lambda q, a: {"q": q, "a": a}), False, delimiter="\t"),
    "mgsm-hub": parquet(sums(lambda q, a: {
        "question": q, "answer": WHY, "answer_number": int(a), "equation_solution": WHY})),
    "bbh": json.dumps({"canary": WHY, "examples": sums(lambda q, a: {"input": q, "target": a})}),
    "triviaqa": json.dumps({"Domain": "Web", "Data": sums(lambda q, a: {
        "Answer": {"Aliases": [a], "NormalizedValue": a, "Type": "Numerical", "Value": a},
        "EntityPages": [{"Title": WHY}], "Question": q, "QuestionId": a,
        "QuestionSource": "https://example.org", "SearchResults": [{"Description": WHY}]})}),
    "triviaqa-hub": parquet(sums(lambda q, a: {
        "question": q, "entity_pages": {"title": [], "wiki_context": []},
        "answer": {"aliases": [a], "normalized_aliases": [a], "value": a}})),
    "nq-open": sums(lambda q, a: {"question": q, "answer": [a]}),
    "nq-open-pandas": as_csv(sums(lambda q, a: {"question": q, "answer": [a, f"{a}.0"]})),
    "simpleqa": as_csv(sums(lambda q, a: {"metadata": {"topic": WHY}, "problem": q, "answer": a})),
}

OPEN_WITH_PASSAGE = {
    "svamp": json.dumps(sums(lambda q, a: {
        "ID": a, "Body": PASSAGE, "Question": q, "Equation": "( 3.0 * ( 1.0 + 1.0 ) )",
        "Answer": float(a), "Type": "Multiplication", "question_concat": f"{PASSAGE} {q}"})),
    "squad": json.dumps({"version": "1.1", "data": [{"title": "Market", "paragraphs": [{
        "context": PASSAGE, "qas": sums(lambda q, a: {
            "answers": [{"answer_start": 1, "text": a}] * 2, "question": q, "id": a})}]}]}),
    "squad-hub": parquet(sums(lambda q, a: {
        "id": a, "title": "Market", "context": PASSAGE, "question": q,
        "answers": {"text": [a, a], "answer_start": [1, 1]}})),
    "drop": json.dumps({
        f"history_{a}": {"passage": PASSAGE, "wiki_url": "https://example.org", "qa_pairs": [{
            "question": q, "answer": typed(a), "query_id": a, "validated_answers": [typed(a)]}]}
        for q, a in SUMS}),
    "drop-hub": parquet(sums(lambda q, a: {
        "section_id": "history_1", "passage": PASSAGE, "question": q,
        "answers_spans": {"spans": [a, a], "types": ["number", "number"]}})),
    "pubmedqa": json.dumps({
        a: {"QUESTION": q, "CONTEXTS": [PASSAGE], "LABELS": ["RESULTS"], "MESHES": [WHY],
            "final_decision": a, "LONG_ANSWER": WHY}
        for q, a in SUMS}),
    "pubmedqa-hub": sums(lambda q, a: {
        "pubid": a, "question": q, "context": {"contexts": [PASSAGE], "labels": ["RESULTS"]},
        "long_answer": WHY, "final_decision": a}),
    "alpaca": sums(lambda q, a: {"instruction": PASSAGE, "input": q, "output": a}),
}
# fmt: on
