"""Question files load as they are published, and all that is suspect in them is told at once."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.files import write_jsonl
from tests.outside import outside
from tsbatch.config.load import load_config
from tsbatch.config.pairs import pairs_of
from tsbatch.config.schema import Config, DatasetConfig
from tsbatch.errors import InputError
from tsbatch.formats.findings import gathered
from tsbatch.setup.doctor.inputs import check_inputs
from tsbatch.stages.prepare.question_checks import check_boxes_are_asked_for
from tsbatch.stages.prepare.questions import load_questions, numbered
from tsbatch.tasks import Question

HEADER = "id,question,answer\n"


@pytest.fixture
def load(tmp_path):
    """Return a function that loads a file's questions. `load.told` holds the message about doubts."""

    def load(content, is_new=True, **keys):
        path = tmp_path / "q"
        if isinstance(content, list):
            write_jsonl(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with gathered() as findings:
            questions = load_questions(DatasetConfig(path=str(path), **keys), is_new=is_new)
            load.told = findings.doubts_message()
        return list(questions)

    return load


def verl_row(index, content="What is 2+2? Use \\boxed{}.", before=()):
    return {
        "data_source": "sums",
        "prompt": [*before, {"role": "user", "content": content}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": "4"},
        "extra_info": {"index": index, "split": "test"},
    }


def pair_of(**keys):
    return pairs_of(Config(models=["m"], datasets=["q.jsonl"], **keys))[0]


def test_a_row_of_letters_is_not_taken_for_the_header(load):
    header = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,Record ID\n"
    questions = load(
        header + "Which vitamin?,C,A,B,D,rec1\nWhich word?,input,target,id,label,rec2\n", task="choice"
    )
    right = [q.data["choices"]["ABCD".index(q.answer)] for q in questions]
    assert (right, [q.id for q in questions]) == (["C", "input"], ["rec1", "rec2"])


@pytest.mark.parametrize(
    "row",
    [
        {"ID": "a", "Body": "Ann has 9 figs.", "Question": "How many?", "Answer": 9.0},
        {"id": "a", "body": "Ann has 9 figs.", "question": "How many?", "answer": "9 (figs)"},
        {"id": "a", "context": "9 figs", "question": "Ann has 9 figs.\n\nHow many?", "final_answer": ["9"]},
    ],
)
def test_a_story_comes_before_its_question(load, row):
    assert load([row]) == [Question("a", "Ann has 9 figs.\n\nHow many?", "9")]


@pytest.mark.parametrize(("indices", "ids"), [([5, 9], ["5", "9"]), ([5, 5], ["0", "1"])])
def test_verls_parquet(tmp_path, load, indices, ids):
    pq.write_table(pa.Table.from_pylist([verl_row(index) for index in indices]), tmp_path / "t.parquet")
    questions = load((tmp_path / "t.parquet").read_bytes())
    assert ([q.id for q in questions], questions[0].answer, load.told) == (ids, "4", "")
    assert questions[0].data["data_source"] == "sums" and questions[0].data["extra_info"]["index"] == 5


def test_a_chat_is_sent_as_it_stands_unless_the_config_says_otherwise(load, caplog):
    before = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    row = verl_row(0, "2+2?", before)
    (question,) = load(
        [row | {"prompt": [*row["prompt"], {"role": "assistant", "content": "It is 4."}]}],
        columns={"prefill": "none"},
    )
    assert (question.text, pair_of().chat(question)) == ("2+2?", row["prompt"])
    changed = pair_of(system="Be brief.", prompt="Q: {question}").chat(question)
    assert [message["content"] for message in changed] == ["Be brief.", "user", "assistant", "Q: 2+2?"]
    check_boxes_are_asked_for(pair_of(extract="last-number"), [question])
    assert not caplog.text
    check_boxes_are_asked_for(pair_of(), [question])
    assert "do not ask for an answer in \\boxed" in caplog.text


def test_a_chat_that_ends_with_the_assistants_words_keeps_them_unless_they_give_the_answer(load):
    def ending_with(words):
        row = verl_row(0)
        return row | {"prompt": [*row["prompt"], {"role": "assistant", "content": words}]}

    (question,) = load([ending_with("Let me see: ")])
    assert pair_of().chat(question) == ending_with("Let me see: ")["prompt"]
    assert "goes on from it" in load.told and "1 question(s)" in load.told
    (without,) = load([ending_with("Let me see: ")], columns={"prefill": "none"})
    assert pair_of().chat(without) == verl_row(0)["prompt"] and not load.told
    with pytest.raises(InputError, match=r"another prefill .* `columns: {prefill: none}`"):
        numbered(DatasetConfig(path="q.csv"), [question], [without])
    for words in ("4", "So it is \\boxed{4}.", "2+2=4\n#### 4"):
        with pytest.raises(InputError, match="give the gold answer"):
            load([ending_with(words)])


def test_a_chat_with_an_image_is_refused(load):
    with pytest.raises(InputError, match=r"line 1: .* type 'image'"):
        load([verl_row(0, [{"type": "image"}, {"type": "text", "text": "What is this?"}])])


def test_columns_by_path_and_none(load):
    row = {"id": 5, "doc": {"text": "Why?", "golds": ["3", "4"]}, "context": "metadata"}
    columns = {"question": "doc.text", "answer": "doc.golds[1]", "id": "none", "context": "none"}
    assert load([row, row], columns=columns) == [Question(n, "Why?", "4") for n in "01"]


def test_a_run_keeps_its_row_numbers_when_an_id_column_is_recognised():
    held = [Question("0", "A?", "1"), Question("1", "B?", "2")]
    asked = [Question("recB", "B?", "2"), Question("recC", "C?", "3"), Question("recA", "A?", "1")]
    questions, record = numbered(DatasetConfig(path="q.csv"), asked, held)
    assert ([q.id for q in questions], record.left_out) == (["0", "1", "recC"], [])


@pytest.mark.parametrize(
    ("content", "told"),
    [
        *(
            (f"{HEADER}a,Half?,{gold}\n", "into dates")
            for gold in ("2-Jan", "Jan-32", "1/2/2026", "02. Jan", "1:02:00", "2026-01-02", "04. Mrz")
        ),
        (HEADER + "a,Half?,#NAME?\n", "into dates"),
        (HEADER + "a,Half?,'1/2\n", "apostrophe"),
        ('{"id": "a", "question": "Is \\frac{1}{2} whole?", "answer": "2"}', "backslash"),
        ('{"id": "a", "question": "What is 3 \\times 4?", "answer": "2"}', "backslash"),
        ('{"id": "a", "question": "Domain?", "answer": "x \\neq 1"}', "backslash"),
        ('{"id": "a", "question": "Domain?", "answer": "x \\ne 1"}', "backslash"),
        ("id,question,answer,notes\na,How many?,1,000\nb,Other?,5\n", "shifted"),
        ("id,question,answer,notes\na,How many?,12,345,\nb,Other?,5,\nc,More?,6,\n", "shifted"),
        ("id,question,answer,notes\na,If x is 2, what is 2x?,4\n", "shifted"),
    ],
)
def test_damage_is_named(load, content, told):
    assert load(content) and told in load.told


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a,Half?,1/2\nb,Ratio?,1:2\nc,When?,4:30\nd,Derivative?,f'(x)\ne,Sum?,2-1\n",
        "id,question,answer,year\na,Q?,1,2024\nb,R?,2,2025\n",
        [{"id": 1, "question": "Table:\n\ttext\there\neq = 1\ne) five", "answer": "1,3"}],
    ],
)
def test_sound_files_raise_no_doubt(load, content):
    assert load(content) and load.told == ""


@pytest.mark.parametrize(
    "file", ["math500.jsonl", "aime24.jsonl", "aime25.jsonl", "math-graded/questions.jsonl"]
)
def test_real_files_raise_no_doubt(caplog, file):
    from tsbatch.tasks import task_class

    assert list(task_class("math")().load(outside(f"data/{file}"))) and not caplog.text


def test_all_faults_and_doubts_come_in_one_message_and_can_be_excluded(load):
    content = HEADER + "a,Q?,\nb,Q?,\\frac{1\nc,Q?,2-Jan\nd,Q?,\\frac{1\ne,Q?,1\n"
    with pytest.raises(InputError) as refusal:
        load(content)
    for part in ("3 things", "line 2: 'answer' is empty", "'b'", "'d'", "2-Jan", "exclude: ['a', 'b', 'd']"):
        assert part in str(refusal.value)
    assert [q.id for q in load(content, exclude=list("abcd"))] == ["e"] and load.told == ""


def test_launch_and_doctor_name_what_is_wrong_in_every_data_set(tmp_path):
    for name, rows in {"a": "a,Q?,2-Jan\n", "b": "a,Q?,\nb,Q?,1\n", "c": "a,Q?,\\frac{1\n"}.items():
        (tmp_path / f"{name}.csv").write_text(HEADER + rows)
    config = runs.write_config(tmp_path, datasets=["a.csv", "b.csv", "c.csv"])
    outputs = [tsbatch("launch", config, "--run-dir", tmp_path / "run", "--cluster", "local", status=2)]
    findings = check_inputs(*load_config(config), tmp_path / "run", None)
    for output in (*outputs, "\n".join(map(str, findings))):
        assert [output.count(part) for part in ("2-Jan", "is empty", "unbalanced")] == [1, 1, 1]
    assert not (tmp_path / "run").exists()


def test_every_gold_that_names_no_choice_is_told(load):
    rows = [{"question": "Q?", "choices": ["x", "y"], "answer": gold} for gold in "ACD"]
    with pytest.raises(InputError, match=r"(?s)line 2: .*line 3: "):
        load(rows, task="choice")


def test_choices_without_a_task(load):
    rows = [{"id": 1, "question": "Q?", "options": ["x", "y"], "answer": "A"}]
    with pytest.raises(InputError, match="Set `task: choice`"):
        load(rows)
    assert load(rows, is_new=False)[0].text == "Q?" and "task: choice" in load.told
    assert load(rows, task="math") and load.told == ""


def test_tests_without_a_task(load):
    with pytest.raises(InputError, match="Set `task: code`"):
        load(json.dumps({"prompt": "Add.", "test_list": ["assert add(1, 2) == 3"]}))
