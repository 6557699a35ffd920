import pytest

from tests.runs import write_questions
from tests.scripted import NAME
from tsbatch.config.load import load_config
from tsbatch.config.pairs import pairs_of
from tsbatch.config.schema import Config
from tsbatch.config.templates import templates
from tsbatch.errors import InputError

HEAD = f"models:\n  - id: m\n    engine: {NAME}\ndatasets:\n  - path: q.jsonl\n"


@pytest.fixture
def load(tmp_path):
    write_questions(tmp_path / "q.jsonl")

    def load(text, *assignments, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "sweep.yaml", assignments)[0]

    return load


def test_only_models_and_datasets_are_required(load):
    (pair,) = pairs_of(load(HEAD))
    assert (pair.model.label, pair.dataset.label) == ("m", "q")
    assert sum(pair.counts.values()) == 12_289
    assert [getattr(pair.settings, key) for key in ("max_tokens", "top_p", "top_k", "seed")] == [
        8192,
        1.0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("temprature: [0.6]", ["unknown key 'temprature'", "'temperatures'"]),
        ("grader: gpt", ["unknown key 'grader'", "an entry of `datasets`."]),
        ("temperatures: [0.6, -0.1]", ["-0.1", "0.01 to 2"]),
        ("temperatures: [0.005]", ["0.005"]),
        ("temperatures: [2.5]", ["2.5"]),
        ("temperatures: [.nan]", ["nan"]),
        ("temperatures: [0.6, 0.60]", ["0.6 is listed twice"]),
        ("temperatures: [0,6, 1,2]", ["6"]),
        ("temperatures: []", ["there are 0"]),
        ("temperatures: [warm]", ["'warm'", "arms"]),
        ("temperatures: {start: 0, stop: 1, step: 0}", ["step"]),
        ("temperatures: {from: 0, to: 1}", ["start"]),
        ("samples: 0", ["whole number"]),
        ("samples: 2.5", ["whole number"]),
        ("samples: yes", ["true or false"]),
        ("samples: 1e9", ["1,000,000"]),
        ("samples: {0: 5}", ["temperature 0"]),
        ("samples: {0.65: 5}", ["0.65", "not among"]),
        ("max_tokens: -1", ["auto"]),
        ("top_p: 1.5", ["top_p is 1.5"]),
        ("base_temperature: 0.65", ["0.65", "not among"]),
        ("voting: {tau_intra: 80}", ["voting.tau_intra is 80"]),
        ("voting: {temperatures: [0.65]}", ["0.65"]),
        ("voting: {tau: 1}", ["unknown key 'tau'"]),
        ("prompt: Solve it", ["{question}"]),
        ("prompt: {question}", ["quotes"]),
        ("prompt_file: absent.txt", ["absent.txt"]),
        ("early_exit: always", ["'vote'"]),
        ("judge: {datasets: [other]}", ["'other'"]),
        ("arms: {s: {by_position: {5: 1.0}}}", ["by_position: {0:"]),
        ("arms: {s: {thinking: 1.0, answer: 0.5}}", ["names s"]),
        ("models: []", ["set twice", "line 1"]),
        ("seed: [1", ["not valid YAML"]),
        ("seed: !!python/name:os.system", ["not valid YAML"]),
    ],
)
def test_a_bad_line_is_named_with_its_cause(load, line, words):
    with pytest.raises(InputError) as refusal:
        load(HEAD + line)
    message = str(refusal.value)
    assert "sweep.yaml, line 6:" in message
    assert "\n" not in message
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["line 1", "key: value"]),
        ("models: [m]", ["'datasets' is missing"]),
        (HEAD.replace("q.jsonl", "gone.jsonl"), ["line 5", "gone.jsonl"]),
        (HEAD + "  - amie25\n", ["line 6", "'aime25'"]),
        (HEAD + "  - q.jsonl\n", ["line 6", "two datasets are called 'q'"]),
        (HEAD + "    task: maths\n", ["line 5", "'math'"]),
        (HEAD + "    extract: '('\n", ["line 5", "extract"]),
        (HEAD.replace("engine:", "engin:"), ["line 3", "'engine'"]),
        (HEAD.replace(NAME, "vlm"), ["line 2", "'vllm'"]),
        (HEAD.replace("  - id: m\n", "  - id: m\n    datasets: [r]\n"), ["line 3", "'r'"]),
        ("a: " + "[" * 5000, ["deep"]),
        (
            "a: &a [1,1,1,1]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 20}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            ["100,000"],
        ),
        ("a: &a [*a]", ["levels"]),
        ("a: \0", ["not YAML"]),
        ("#" * 2**20 + "\n", ["1 MB"]),
    ],
    ids=range(15),
)
def test_a_bad_file_is_refused(load, text, words):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert all(word in str(refusal.value) for word in words), refusal.value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = HEAD + "prompt: |\n  Résous {question}\n  vite\n"
    assert load(text.replace("\n", "\r\n"), encoding=encoding) == load(text)


def test_no_break_spaces_from_a_web_page_read_as_spaces(load):
    assert load(HEAD.replace(" ", "\xa0") + "system: a\xa0b") == load(HEAD + "system: a\xa0b")
    assert load(HEAD + "system: a\xa0b").system == "a\xa0b"


def test_keys_may_differ_in_case_and_hyphens(load):
    assert load(HEAD + "Max-Tokens: AUTO\nEarly_Exit: Vote") == load(
        HEAD + "max_tokens: auto\nearly_exit: vote"
    )


def test_yaml_does_not_rewrite_ids_and_names(load):
    config = load(HEAD + "    name: 2025-01-31\n    exclude: [007, 1:30, 12]\nmin_p: 1e-2")
    assert (config.datasets[0].label, config.datasets[0].exclude) == ("2025-01-31", ["007", "1:30", "12"])
    assert config.min_p == 0.01


def test_a_range_of_temperatures_reaches_its_stop(load):
    config = load(HEAD + "temperatures: {start: 0.1, stop: 0.7, step: 0.2}")
    assert config.temperatures == ["0.1", "0.3", "0.5", "0.7"]


def test_a_model_overrides_a_data_set_and_a_data_set_the_run(load, tmp_path):
    (tmp_path / "p.txt").write_text("From a file: {question} \\boxed{}\n")
    config = load(f"""
models:
  - {{id: a, engine: '{NAME}'}}
  - {{id: b, engine: '{NAME}', max_tokens: 30, prompt_file: p.txt, datasets: [x],
     samples: {{default: 4, 0.7: 9}}}}
  - {{id: c, engine: '{NAME}', temperatures: 1.4, datasets: y}}
datasets:
  - {{name: x, path: q.jsonl, max_tokens: 20, system: Be brief.}}
  - {{name: y, path: q.jsonl}}
max_tokens: 10
temperatures: [0, 0.6]
samples: {{default: 2, 0.6: 3}}
prompt: 'Q: {{question}} {{other}}'
""")
    pairs = {(pair.model.label, pair.dataset.label): pair for pair in pairs_of(config)}
    assert {names: pair.settings.max_tokens for names, pair in pairs.items()} == {
        ("a", "x"): 20,
        ("a", "y"): 10,
        ("b", "x"): 30,
        ("c", "y"): 10,
    }
    assert pairs["a", "x"].counts == {"0.0": 1, "0.6": 3}
    assert pairs["b", "x"].counts == {"0.0": 1, "0.6": 4, "0.7": 9}
    assert pairs["c", "y"].counts == {"1.4": 2}
    assert pairs["a", "y"].chat("{question}?") == [{"role": "user", "content": "Q: {question}? {other}"}]
    assert pairs["b", "x"].chat("1+1") == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "From a file: 1+1 \\boxed{}"},
    ]
    assert Config.model_validate(config.as_written()) == config


def test_set_reaches_into_sections_lists_and_short_forms(load):
    config = load(
        HEAD.replace("id: m", "id: org/m-0.6b") + "  - aime25\nsamples: 8",
        "samples.0.6=16",
        "models.org/m-0.6b.dtype=float32",
        "models.0.engine_args.batch=2",
        "datasets.aime25.limit=3",
        "voting.temperatures=0.4,0.5",
    )
    assert config.samples == {"default": 8, "0.6": 16}
    assert (config.models[0].dtype, config.models[0].engine_args) == ("float32", {"batch": 2})
    assert (config.datasets[1].name, config.datasets[1].limit) == ("aime25", 3)
    assert config.voting.temperatures == ["0.4", "0.5"]


@pytest.mark.parametrize(
    "assignment", ["sampels=4", "samples=-4", "samples", "models.3.dtype=x", "votin.tau_intra=1", "seed=["]
)
def test_a_bad_set_is_blamed_and_not_the_file(load, assignment):
    with pytest.raises(InputError) as refusal:
        load(HEAD + "samples: 8", assignment)
    assert str(refusal.value).startswith(f"--set {assignment}:")


@pytest.mark.parametrize(
    ("name", "traces_a_question"),
    [
        ("paper", [12_289] * 20),
        ("paper-settled", [12_289] * 20),
        ("control", [13_312]),
        ("rl-comparison", [14 * 128 + 1, 128]),
    ],
)
def test_the_shipped_configs_hold_the_papers_grids(name, traces_a_question):
    config, _ = load_config(templates("configs") / f"{name}.yaml")
    assert [sum(pair.counts.values()) for pair in pairs_of(config)] == traces_a_question
    assert "model" not in config.judge.model_fields_set  # Only the default is checked for its shutdown.


@pytest.mark.parametrize(
    "line",
    [
        r'prompt: "{question} Use \boxed{}."',
        r'system: "Write \frac12"',
        r'prompt: "{question} \text{}"',
        r'extract: "\b(x)"',
        r"stop: ['\nProblem:']",
    ],
)
def test_a_backslash_in_the_wrong_quotes_is_refused(load, line):
    with pytest.raises(InputError, match=r"line 6: .* quotes"):
        load(HEAD + line)


def test_a_backslash_in_the_right_quotes_is_kept(load):
    config = load(HEAD + "prompt: '{question} \\boxed{}'\nstop: [\"\\nQ:\", '\\newpage']\nearly_exit: false")
    assert (config.prompt, config.stop, config.early_exit) == (
        "{question} \\boxed{}",
        ["\nQ:", "\\newpage"],
        False,
    )


def test_a_set_is_named_where_its_whole_section_is_blamed(load):
    with pytest.raises(InputError, match=r"line 5, with --set datasets\.0\.task=maths: Unknown task"):
        load(HEAD, "datasets.0.task=maths")


def test_a_config_or_an_encoding_that_cannot_be_read_is_named(load):
    with pytest.raises(InputError, match=r"line \d+: the text is not UTF-8"):
        load("system: Résolvez\n", encoding="cp1252")
    with pytest.raises(InputError, match="'latin-99' is not an encoding"):
        load(HEAD, "datasets.0.encoding=latin-99")
