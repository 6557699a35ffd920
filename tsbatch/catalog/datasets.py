"""Lists the built-in data sets, with their sources and what they must hold.

It imports quickly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PinnedFile:
    """A pinned file is named by its repository and revision, and checked by its hash."""

    host: str
    """`hub` for a Hugging Face data set, or `github`."""
    repository: str
    revision: str
    file: str
    sha256: str | None = None
    """None for a data set that the config names, whose commit alone pins it."""


@dataclass(frozen=True)
class HubName:
    """This names a part of a data set on the hub, as the config does."""

    repository: str
    subset: str | None = None
    split: str | None = None
    revision: str | None = None


@dataclass(frozen=True)
class HubPin:
    """A pin says which files, at which commit, a name stood for when it was first launched."""

    name: HubName
    commit: str
    split: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class BuiltIn:
    """A built-in data set names its task and source, and the figures by which a copy is checked."""

    name: str
    task: str
    count: int
    source: PinnedFile
    keep: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Only rows with one of these values, in lower case, in each of these columns that the file has."""
    answer_sum: int | None = None
    solutions: PinnedFile | None = None
    """Reference solutions for a source that has none, in the same order."""
    prompt: str | None = None
    """None for the task's default."""
    extract: str | None = None
    """The benchmark's own way to find an answer, where it is not the task's."""
    answers_can_be_guessed: bool = False
    mend: tuple[bytes, bytes] | None = None
    """A slip in the published file, and what stands in its place when the file is read."""


_MATH500 = PinnedFile(
    "hub",
    "HuggingFaceH4/MATH-500",
    "6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be",
    "test.jsonl",
    "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132",
)
_ALL = [
    BuiltIn(
        "aime24",
        task="math",
        count=30,
        source=PinnedFile(
            "hub",
            "HuggingFaceH4/aime_2024",
            "2fe88a2f1091d5048c0f36abc874fb997b3dd99a",
            "data/train-00000-of-00001.parquet",
            "26139847601a5037c237d5928b195e7260ca8074cf4f264b794af42847f79ccf",
        ),
        answer_sum=8762,
        answers_can_be_guessed=True,
    ),
    BuiltIn(
        "aime25",
        task="math",
        count=30,
        source=PinnedFile(
            "hub",
            "math-ai/aime25",
            "563bb8404243c5f09de6ec262f2db674fe5bce9b",
            "test.jsonl",
            "b4e273c02d3e7fe1b74b59eae768fc8230bfb0f79539890cb56f4361caac0331",
        ),
        solutions=PinnedFile(
            "github",
            "NVIDIA/NeMo-Skills",
            "0b012df8a09cd4730d31b16e90a0d8f13d145fb8",
            "nemo_skills/dataset/aime25/test.txt",
            "b672f9c6660b68dd42f5fc705b17405f24eaa9991c98991d63463c6b683468a8",
        ),
        answer_sum=8344,
        answers_can_be_guessed=True,
    ),
    BuiltIn(
        "aime26",
        task="math",
        count=30,
        source=PinnedFile(
            "hub",
            "MathArena/aime_2026",
            "d2de22f3c656b4f56cf8981212186377d1e23bc3",
            "data/train-00000-of-00001.parquet",
            "d91db799651b4cc1f0734f52792a695c9cc60dac342524b3d8e5b2ff31c3e957",
        ),
        answers_can_be_guessed=True,
    ),
    BuiltIn(
        "hmmt25",
        task="math",
        count=30,
        source=PinnedFile(
            "hub",
            "MathArena/hmmt_feb_2025",
            "6fdc4277120810ff75aa22d2d5489b91f7a262a1",
            "data/train-00000-of-00001.parquet",
            "ccca64d248b89dc0765e40b893fe4ebeab242226a4336027d95d256886a3d5f2",
        ),
    ),
    BuiltIn(
        "hmmt26",
        task="math",
        count=33,
        source=PinnedFile(
            "hub",
            "MathArena/hmmt_feb_2026",
            "02fba4f74d8e68e73e66a02d540fd979c05c274c",
            "data/train-00000-of-00001.parquet",
            "e5fcff6b1c2262841c0c37bf6d7b42529f284528d5f0d5c45c52e8bf0654a916",
        ),
    ),
    BuiltIn(
        "gsm8k",
        task="math",
        count=1319,
        source=PinnedFile(
            "hub",
            "openai/gsm8k",
            "740312add88f781978c0658806c59bc2815b9866",
            "main/test-00000-of-00001.parquet",
            "ee7b8da9e381df27b9e3f7758a159ab2bdaa4dbaa910546cbbc47e0cb44e4f59",
        ),
    ),
    BuiltIn(
        "olympiadbench",
        task="math",
        count=674,
        source=PinnedFile(
            "hub",
            "Hothan/OlympiadBench",
            "91184b52131e7fc9455fef848035173aea8cc01a",
            "OlympiadBench/OE_TO_maths_en_COMP/OE_TO_maths_en_COMP.parquet",
            "7c17ca2662b3ea77cddcb66a64b04ad9b53d3d32fa372d444a4884739eb1638d",
        ),
    ),
    BuiltIn(
        "imo-answerbench",
        task="math",
        count=400,
        source=PinnedFile(
            "github",
            "google-deepmind/superhuman",
            "955558ad67ef24dccd27545c326988bdad1b4471",
            "imobench/answerbench_v2.csv",
            "275877a9d988d85278fad3a5f8a41d7f83393a60bf259531ec0a5161e6b21cf9",
        ),
        # The problem imo-bench-algebra-036 lacks its closing quote.
        mend=(b'\n,"$Y(x)=', b'\n","$Y(x)='),
    ),
    BuiltIn(
        "gpqa-diamond",
        task="choice",
        count=198,
        source=PinnedFile(
            "hub",
            "Idavidrein/gpqa",
            "633f5ee89ab8ad4522a9f850766b73f62147ffdd",
            "gpqa_diamond.csv",
            "41d1213cd7a4998605a26c2798500652572007161b3a92817ba46b35befcd305",
        ),
    ),
    BuiltIn(
        "mmlu-pro",
        task="choice",
        count=12032,
        source=PinnedFile(
            "hub",
            "TIGER-Lab/MMLU-Pro",
            "b189ec765aa7ed75c8acfea42df31fdae71f97be",
            "data/test-00000-of-00001.parquet",
            "0e24a191921c2f453518a537a8b2117bd137e7714d4ef1565e9ba06c1ecb9ad8",
        ),
    ),
    BuiltIn("math500-l5", task="math", count=134, source=_MATH500, keep={"level": ("5", "level 5")}),
    BuiltIn("math500", task="math", count=500, source=_MATH500),
    BuiltIn(
        "livecodebench-v6",
        task="code",
        count=175,
        extract="last-block",
        source=PinnedFile(
            "hub",
            "livecodebench/code_generation_lite",
            "0fe84c3912ea0c4d4a78037083943e8f0c4dd505",
            "test6.jsonl",
            "bb4c364f71921c4495a6ad15abe1a927350b720009f4933e2e71f8af0f6fd1f5",
        ),
    ),
    BuiltIn(
        "hi-tom",
        task="tom",
        count=200,
        source=PinnedFile(
            "github",
            "ying-hui-he/Hi-ToM_dataset",
            "56dda76fbbbcd510d51e91837fe19b7df2108562",
            "Hi-ToM_data.json",
            "1c4077bbcdf815b91dbb791b60dbce3920a98bd63317954ebf94a532d43cd573",
        ),
        keep={"prompting_type": ("cotp",), "story_length": ("1",)},
    ),
]
CATALOG: dict[str, BuiltIn] = {built_in.name: built_in for built_in in _ALL}
