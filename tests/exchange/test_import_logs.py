"""The logs of other tools import as they are, and no trace meets another question's gold."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.command_line import tsbatch
from tests.exchange.helpers import graded, stored
from tests.files import write_jsonl
from tests.outside import outside
from tsbatch.exchange.importing.asked import Asked
from tsbatch.exchange.importing.matching import QuestionIndex
from tsbatch.store.question_list import Questions
from tsbatch.store.questions import read_questions
from tsbatch.store.run import Run
from tsbatch.tasks import Question
from tsbatch.traces.reading import read_traces

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

QUESTIONS = [(n, f"What is {n} + 10?", str(n + 10)) for n in range(3)]


def replies(gold):
    return [f"So \\boxed{{{gold}}}.", "So \\boxed{99}."]


def parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def lm_eval(folder, filters=("strict-match", "flexible-extract"), **changes):
    rows = [
        {
            "doc_id": n,
            "doc": {"question": text, "answer": f"Add.\n#### {gold}"},
            "target": f"Add.\n#### {gold}",
            "arguments": {
                "gen_args_0": {"arg_0": f"Q: {text}", "arg_1": {"do_sample": True, "temperature": 0.6}}
            },
            "resps": [replies(gold)],
            "filtered_resps": [gold],
        }
        | ({"filter": name} if name else {})
        | changes
        for name in filters
        for n, text, gold in QUESTIONS
    ]
    return write_jsonl(folder / "samples_sums_2026-01-02T03-04-05.678.jsonl", rows)


def lighteval(folder, spell=str):
    rows = [
        {
            spell("doc"): {"id": str(n), "query": f"Solve: {text}", "choices": [gold], "gold_index": 0},
            spell("model_response"): {
                "text": replies(gold),
                "output_tokens": [[1, 2], [3]],
                "reasonings": [],
            },
            spell("metric"): {"pass": 1.0},
        }
        for n, text, gold in QUESTIONS
    ]
    return parquet(folder / "details.parquet", rows)


INSPECT_HEADER = {
    "version": 2,
    "eval": {"task": "evals/sums", "model": "m"},
    "plan": {"config": {"temperature": 0.6}},
}


def inspect_samples():
    for n, text, gold in QUESTIONS:
        for epoch, reply in reversed(list(enumerate(replies(gold), 1))):
            content = [{"type": "reasoning", "reasoning": "\\boxed{0}?"}, {"type": "text", "text": reply}]
            output = {"choices": [{"message": {"content": content}, "stop_reason": "stop"}]}
            scores = {"match": {"value": "CI"[epoch - 1]}}
            yield {
                "id": n + 1,
                "epoch": epoch,
                "input": text,
                "target": gold,
                "output": output,
                "scores": scores,
            }


def inspect_json(folder, first=(), **changes):
    log = dict.fromkeys(first) | INSPECT_HEADER
    log["samples"] = [sample | changes for sample in inspect_samples()]
    log["reductions"] = [{"scorer": "match", "samples": []}]
    (folder / "log.json").write_text(json.dumps(log, indent=2))
    return folder / "log.json"


def inspect_eval(folder, compression=zipfile.ZIP_ZSTANDARD):
    with zipfile.ZipFile(folder / "log.eval", "w", compression) as archive:
        for sample in inspect_samples():
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps(INSPECT_HEADER))
    return folder / "log.eval"


def nemo_skills(folder):
    rows = [
        {"problem": text, "expected_answer": gold, "generation": reply, "predicted_answer": gold}
        for _, text, gold in QUESTIONS
        for reply in replies(gold)
    ]
    return write_jsonl(folder / "output-rs0.jsonl", rows)


def verl_rollouts(folder):
    rows = [
        {
            "input": f"user\n{text}\nassistant\n",
            "output": reply,
            "gts": gold,
            "score": 1.0 - place,
            "step": 20,
        }
        for _, text, gold in QUESTIONS
        for place, reply in enumerate(replies(gold))
    ]
    return write_jsonl(folder / "20.jsonl", rows)


def verl_parquet(folder):
    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": f"{text} Think step by step."}],
            "reward_model": {"ground_truth": gold},
            "extra_info": {"index": n},
            "responses": replies(gold),
        }
        for n, text, gold in QUESTIONS
    ]
    return parquet(folder / "out.parquet", rows)


def batch(folder, name="q{n}-{place}", wrap=lambda body: {"status_code": 200, "body": body}, more=()):
    rows = [
        {
            "id": "batch_req_1",
            "custom_id": name.format(n=n, place=place),
            "response": wrap(
                {
                    "model": "m",
                    "choices": [{"message": {"content": reply, "reasoning": "Hm."}, "finish_reason": "stop"}],
                    "usage": {"completion_tokens": 7},
                }
            ),
            "error": None,
        }
        for n, _, gold in QUESTIONS
        for place, reply in enumerate(replies(gold))
    ]
    return write_jsonl(folder / "batch.jsonl", [*rows, *more])


def question_file(folder, name="q{}"):
    rows = [{"id": name.format(n), "question": text, "answer": gold} for n, text, gold in QUESTIONS]
    return "--questions", write_jsonl(folder / "questions.jsonl", rows)


def import_(folder, *arguments, status=0):
    return tsbatch("import", *arguments, "--run-dir", folder / "run", status=status)


def assert_one_right_and_one_wrong_each(folder):
    graded(folder / "run")
    assert stored(folder, "arm", "sample", "correct") == [("0.6", 0, True), ("0.6", 1, False)] * 3


HOT = "--temperature", "0.6"
LOGS = {
    "lm-eval": (lm_eval, ()),
    "older lm-eval": (lambda folder: lm_eval(folder, filters=(None, None)), ()),
    "lighteval": (lighteval, HOT),
    "lighteval as documented": (lambda folder: lighteval(folder, "__{}__".format), HOT),
    "inspect json": (inspect_json, ()),
    "inspect json, samples first": (lambda folder: inspect_json(folder, ["samples"]), ()),
    "inspect json, plan last": (lambda folder: inspect_json(folder, ["eval", "samples"]), ()),
    "inspect eval": (inspect_eval, ()),
    "older inspect eval": (lambda folder: inspect_eval(folder, zipfile.ZIP_DEFLATED), ()),
    "nemo-skills": (nemo_skills, HOT),
    "verl rollouts": (verl_rollouts, HOT),
    "verl parquet": (verl_parquet, HOT),
}


@pytest.mark.parametrize("with_questions", [False, True])
@pytest.mark.parametrize("tool", LOGS)
def test_a_log_imports_with_its_own_questions_or_with_a_file_of_other_ids(tmp_path, tool, with_questions):
    write, options = LOGS[tool]
    arguments = write(tmp_path), *options, *(question_file(tmp_path) if with_questions else ())
    import_(tmp_path, *arguments)
    assert "Imported 0 traces" in import_(tmp_path, *arguments)
    assert_one_right_and_one_wrong_each(tmp_path)
    if with_questions:
        assert stored(tmp_path, "question_id")[::2] == [("q0",), ("q1",), ("q2",)]


def test_lm_eval_names_its_model_in_a_summary_that_is_itself_refused(tmp_path):
    summary = tmp_path / "results_2026-01-02T03-04-05.678.json"
    summary.write_text(json.dumps({"results": {}, "configs": {}, "n-shot": {}, "model_name": "org/tiny"}))
    assert "is the summary of an evaluation" in import_(tmp_path, summary, lm_eval(tmp_path), status=2)
    import_(tmp_path, lm_eval(tmp_path))
    assert {trace.model for trace in read_traces(Run.open(tmp_path / "run"))} == {"org/tiny"}


def test_several_targets_are_alternatives_unless_they_are_choices(tmp_path):
    several_right = inspect_json(tmp_path, target=["A", "B"], choices=["x", "y", "z"])
    assert "'A, B' names none" in import_(tmp_path, several_right, status=2)
    assert "several targets" in import_(tmp_path, inspect_json(tmp_path, target=["99", "ninety-nine"]))
    graded(tmp_path / "run")
    assert stored(tmp_path, "correct") == [(False,), (True,)] * 3


def test_a_log_names_its_model_and_task_and_keeps_thinking_and_scores(tmp_path):
    import_(tmp_path, inspect_eval(tmp_path))
    first, second, *_ = read_traces(Run.open(tmp_path / "run"))
    assert (first.model, first.dataset, first.question_id) == ("m", "sums", "1")
    assert first.text == "<think>\\boxed{0}?</think>So \\boxed{10}."
    assert (first.signal("grader_score"), second.signal("grader_score"), first.signal("score")) == (
        1,
        0,
        None,
    )


def test_a_log_of_likelihoods_is_refused(tmp_path):
    log = lm_eval(tmp_path, resps=[[["-1.5", "False"]], [["-0.5", "True"]]])
    assert "likelihoods" in import_(tmp_path, log, status=2)


@pytest.mark.parametrize("wrap", [lambda body: {"status_code": 200, "body": body}, dict])
def test_batch_output_with_failed_requests(tmp_path, wrap):
    failed = [
        {"custom_id": "q0-2", "response": None, "error": {"message": "expired"}},
        {"custom_id": "q0-3", "response": {"status_code": 500, "body": {"error": {}}}, "error": None},
    ]
    output = import_(tmp_path, batch(tmp_path, wrap=wrap, more=failed), *HOT, *question_file(tmp_path))
    assert "requests failed" in output and "line 7" in output and "line 8" in output
    assert_one_right_and_one_wrong_each(tmp_path)
    assert stored(tmp_path, "model", "tokens", "text")[0] == ("m", 7, "<think>Hm.</think>So \\boxed{10}.")


def test_request_ids_that_read_two_ways_need_a_pattern(tmp_path):
    arguments = batch(tmp_path, "{place}-{n}"), *HOT, *question_file(tmp_path, "{}")
    assert "--id-pattern" in import_(tmp_path, *arguments, status=2)
    import_(tmp_path, *arguments, "--id-pattern", r"\d+-(\d+)")
    assert_one_right_and_one_wrong_each(tmp_path)


@pytest.mark.parametrize(
    "text", ["response.body.choices[].message.content", "response.body.choices[0].message.content"]
)
def test_chosen_columns_win_over_a_logs_own(tmp_path, text):
    columns = "--column", f"text={text}", "--column", "question_id=custom_id"
    import_(tmp_path, batch(tmp_path, "q{n}"), *HOT, *question_file(tmp_path), *columns)
    assert stored(tmp_path, "text")[:2] == [(reply,) for reply in replies(10)]


def rows_of(folder, *rows):
    return write_jsonl(folder / "rows.jsonl", [{"temperature": 0.6, "text": "x"} | row for row in rows])


@pytest.mark.parametrize(
    ("row", "joined"),
    [
        ({"idx": 1, "question": "What is 0 + 10?"}, "0"),
        ({"idx": 7, "question": "what is $2+10$ ?"}, "2"),
        ({"idx": 0, "prompt": "Q: What is 0 + 10?\nA: 10\nQ: What is 1 + 10?\nA:"}, "1"),
        ({"idx": 1, "prompt": "cot-v2"}, "1"),
        ({"idx": 1, "question": "What is 1 - 10?"}, None),
        ({"idx": 1, "question": "What is 1 + 100?"}, None),
        ({"idx": 1, "question": "What is 1 + 10.5?"}, None),
        ({"idx": 1, "question": "What is 1 + 10 + 10?"}, None),
        ({"idx": 1, "prompt": "Name the capital of France."}, None),
    ],
)
def test_a_rows_text_outranks_its_id(tmp_path, row, joined):
    arguments = rows_of(tmp_path, row), *question_file(tmp_path, "{}")
    if joined is None:
        assert "line 1: the row's question" in import_(tmp_path, *arguments, status=2)
        arguments += ("--column", "question=none")
    output = import_(tmp_path, *arguments)
    assert stored(tmp_path, "question_id") == [(joined or "1",)]
    assert ("their text decided" in output) == (joined not in (None, str(row["idx"])))


@pytest.mark.parametrize(
    ("shown", "status"),
    [
        ({"question": "Which is red?", "choices": ["Mars", "Venus"]}, 0),
        ({"question": "Which is red?", "choices": ["Venus", "Mars"]}, 2),
        ({"prompt": "Pick one. Which is red?\nA) Mars\nB) Venus"}, 0),
        ({"prompt": "Pick one. Which is red?\nA) Venus\nB) Mars"}, 2),
    ],
)
def test_choices_in_another_order_are_another_question(tmp_path, shown, status):
    question = {"id": 1, "question": "Which is red?", "choices": ["Mars", "Venus"], "answer": "A"}
    questions = "--questions", write_jsonl(tmp_path / "q.jsonl", [question]), "--task", "choice"
    output = import_(tmp_path, rows_of(tmp_path, {"id": 1} | shown), *questions, status=status)
    assert ("another order" in output) == bool(status)


def test_a_short_question_inside_a_long_one_does_not_take_its_traces(tmp_path):
    long = "Three points lie on a circle of radius 5, and the triangle that they make has the area x. Find x."
    questions = [{"id": 1, "question": long, "answer": 1}, {"id": 2, "question": "Find x.", "answer": 2}]
    rows = {"id": 1, "question": long.replace("points", "point")}, {"id": 1, "question": "Find x."}
    import_(tmp_path, rows_of(tmp_path, *rows), "--questions", write_jsonl(tmp_path / "q.jsonl", questions))
    assert stored(tmp_path, "question_id") == [("1",), ("2",)]


def test_one_id_for_two_questions_keeps_them_apart_and_two_golds_are_refused(tmp_path):
    first, second = ({"id": 0, "problem": text, "gt": gold} for _, text, gold in QUESTIONS[:2])
    assert "for the same question" in import_(tmp_path, rows_of(tmp_path, first, first | {"gt": 5}), status=2)
    assert "kept apart" in import_(tmp_path, rows_of(tmp_path, first, second))
    assert [q.answer for q in read_questions(Run.open(tmp_path / "run"), "questions")] == ["10", "11"]


def test_two_real_copies_of_one_exam_meet_by_text(tmp_path):
    theirs = [json.loads(line) for line in outside("data/aime24-aimo.jsonl").read_text().splitlines()]
    rows = [
        {"problem": row["problem"], "gt": row["answer"], "text": f"\\boxed{{{row['answer']}}}"}
        for row in theirs
    ]
    import_(tmp_path, rows_of(tmp_path, *rows), "--questions", outside("data/aime24.jsonl"))
    graded(tmp_path / "run")
    assert stored(tmp_path, "correct") == [(True,)] * 30


@pytest.mark.parametrize(
    ("columns", "scores"),
    [
        ({"reward": [0.25, -1]}, [0.25, -1]),
        ({"score": [True, False]}, [1, 0]),
        ({"score": 0.5}, [None, None]),
        ({"score": [{"judge": "good"}, "fine"], "logprob": [-1, -2, -3]}, [None, None]),
    ],
)
def test_a_score_is_kept_where_it_is_one(tmp_path, columns, scores):
    import_(tmp_path, rows_of(tmp_path, {"id": "q0", "text": ["a", "b"]} | columns), *question_file(tmp_path))
    assert [trace.signal("score") for trace in read_traces(Run.open(tmp_path / "run"))] == scores


def test_the_same_traces_twice_are_named(tmp_path):
    def shard(name, *seeds):
        rows = [{"id": f"q{n}", "temperature": 1, "text": f"{seed} {n}"} for seed in seeds for n in range(3)]
        return write_jsonl(tmp_path / name, rows)

    questions = question_file(tmp_path)
    assert "imported twice" not in import_(tmp_path, shard("a", "a", "a"), shard("b", "a", "b"), *questions)
    output = import_(tmp_path, shard("c", "c"), shard("merged", "c", "b"), *questions)
    assert "imported twice" in output and "merged: 6 of its traces" in output and "/c:" not in output


def test_every_row_with_too_many_cells_is_named_and_nothing_is_imported(tmp_path):
    (tmp_path / "s.csv").write_text("id,temperature,text\nq0,1,a,b\nq1,1,fine\nq2,1,a,b\n")
    message = import_(tmp_path, tmp_path / "s.csv", *question_file(tmp_path), status=2)
    assert "line 2: the row has 4" in message
    assert "line 4: the row has 4" in message
    assert not (tmp_path / "run").exists()


def test_thinking_that_a_logs_prompt_opens_is_never_graded(tmp_path):
    outputs = ["Maybe \\boxed{10}, but", "Hm.</think>\\boxed{10}"]
    rows = [
        {"input": "What is 0 + 10?\nassistant\n<think>\n", "output": text, "gts": "10", "step": 1}
        for text in outputs
    ]
    tsbatch(
        "import", write_jsonl(tmp_path / "1.jsonl", rows), "--run-dir", tmp_path / "run", "--temperature", 1
    )
    graded(tmp_path / "run")
    assert stored(tmp_path, "text", "correct") == [
        (f"<think>{outputs[0]}", False),
        (f"<think>{outputs[1]}", True),
    ]


def test_nemo_skills_traces_keep_their_thinking(tmp_path):
    row = {"id": "a", "problem": "What is 0 + 10?", "expected_answer": "10", "num_generated_tokens": 9}
    rows = [
        row | {"generation": "", "_full_generation": "<think>Cut off"},
        row | {"generation": "\\boxed{10}", "reasoning_content": "Add."},
        row | {"generation": "\\boxed{11}"},
    ]
    tsbatch(
        "import", write_jsonl(tmp_path / "o.jsonl", rows), "--run-dir", tmp_path / "run", "--temperature", 1
    )
    texts = ["<think>Cut off", "<think>Add.</think>\\boxed{10}", "\\boxed{11}"]
    assert stored(tmp_path, "question_id", "text", "tokens") == [("a", text, 9) for text in texts]


def test_an_id_that_ends_in_a_questions_number_gets_its_pattern(tmp_path):
    questions = write_jsonl(tmp_path / "q.jsonl", [{"id": 0, "question": "What is 0 + 10?", "answer": 10}])
    rows = write_jsonl(tmp_path / "s.jsonl", [{"id": "task_0", "text": "\\boxed{10}"}])
    command = "import", rows, "--questions", questions, "--run-dir", tmp_path / "run", "--temperature", 1
    assert "--id-pattern 'task_(.+)'" in " ".join(tsbatch(*command, status=2).split())
    tsbatch(*command, "--id-pattern", "task_(.+)")
    assert stored(tmp_path, "question_id") == [("0",)]


def test_questions_that_begin_alike_are_found_inside_prompts_without_comparing_all():
    texts = [f"Solve the following math problem step by step. What is {n} + {n}? Box it." for n in range(300)]
    index = QuestionIndex(Questions.of(Question(str(n), text, "") for n, text in enumerate(texts)))
    for n, text in enumerate(texts):
        assert index.holding(Asked(f"user {text} assistant", {}, None, None, None, n)) == [str(n)]
    assert max(map(len, index._by_window.values())) == 1
