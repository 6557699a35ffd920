"""What every engine provides: it takes prompts, and returns traces with their entropy."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from tsbatch.arms import Arm
from tsbatch.thinking import ThinkingTags

Chat = Sequence[Mapping[str, str]]
"""Messages with `role` and `content`: an optional system message, then the user's, and any prefill."""

FURTHER_KEYS = frozenset({"thinking_budget", "prefill", "presence_penalty", "repetition_penalty"})
"""An engine gets these keys of the config only if it lists them in `takes`."""


def with_prefill(chat: Chat, prefill: str) -> list[Any]:
    """Add the start of the model's reply to a chat."""
    return [*chat, {"role": "assistant", "content": prefill}]


def split_prefill(chat: Chat) -> tuple[Chat, str]:
    """Return a chat up to the user's last message, and the start of the model's reply that follows it."""
    return (chat[:-1], chat[-1]["content"]) if chat and chat[-1]["role"] == "assistant" else (chat, "")


def plain_text(chat: Chat) -> str:
    """Join the messages of a chat, for a model without a chat template."""
    asked, prefill = split_prefill(chat)
    return "\n\n".join(message["content"] for message in asked) + prefill


@dataclass(frozen=True)
class Pin:
    """A pin is what the login node found out about a model. The run keeps it, so that jobs run offline."""

    revisions: Mapping[str, str] = field(default_factory=dict)
    """For `model`, `tokenizer` and `adapter`: the hub's commit, or a fingerprint of a folder's files."""
    context_length: int | None = None
    """The model's own limit in tokens, if it is known."""


class Loaded(NamedTuple):
    """A model of transformers that belongs to the caller, with its tokenizer."""

    model: Any
    tokenizer: Any


@dataclass(frozen=True)
class ModelSpec:
    """A spec tells an engine which model to load, and how."""

    id: str
    """A hub id, an absolute folder, or the name that a server knows."""
    dtype: str = "auto"
    revision: str | None = None
    """The branch, tag or commit that the user asked for."""
    tokenizer: str | None = None
    adapter: str | None = None
    chat: bool = True
    chat_template: str | None = None
    """Jinja text that replaces the tokenizer's own."""
    thinking: bool | None = None
    """Handed to the chat template as `enable_thinking`, unless None."""
    context_length: int | None = None
    """The user's limit, which overrides the model's own."""
    engine_args: Mapping[str, Any] = field(default_factory=dict)
    pin: Pin | None = None
    """Set once the model is in a run: later look-ups must give these very revisions."""
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """Further variables for the chat template, such as `reasoning_effort`."""
    thinking_tags: ThinkingTags | None = None
    """Those that the user has named. Without them, an engine looks for the known ones."""
    loaded: Loaded | None = field(default=None, compare=False, repr=False)
    """The model itself, if the caller has it in memory. No file of it is then read."""

    @property
    def template_variables(self) -> dict[str, Any]:
        """Return all that the chat template gets beside the messages."""
        thinking = {} if self.thinking is None else {"enable_thinking": self.thinking}
        return {**self.chat_template_kwargs, **thinking}


@dataclass(frozen=True)
class Prompt:
    """A prompt is one question as the model reads it."""

    chat: Chat
    text: str
    """As the model reads it, after the chat template; the user's message where a server applies that."""
    token_ids: Sequence[int] = ()
    """Empty where a server tokenizes."""

    @property
    def prefill(self) -> str:
        """The start of the model's reply, with which the prompt ends."""
        return split_prefill(self.chat)[1]

    @property
    def last_message(self) -> str:
        """The user's last message."""
        return split_prefill(self.chat)[0][-1]["content"]

    @property
    def asking(self) -> str:
        """The text before the prefill."""
        return self.text.removesuffix(self.prefill)

    def followed_by(self, prefill: str, token_ids: Sequence[int]) -> "Prompt":
        """Return the prompt with a prefill, which has these tokens."""
        return Prompt(with_prefill(self.chat, prefill), self.text + prefill, [*self.token_ids, *token_ids])


@dataclass(frozen=True)
class Prefix:
    """A prefix holds the tokens that an unfinished trace has so far, with the entropy of each.

    That is NaN for the tokens of a `budget_ending`, which were not drawn.
    """

    token_ids: Sequence[int] = ()
    token_entropy: Sequence[float] = ()
    signals: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The further signals of the tokens so far. They are saved, and come back in `Request.prefix`."""


@dataclass(frozen=True)
class Request:
    """A request asks an engine for one trace."""

    key: int
    """Unique within one call of `sample`."""
    prompt: Prompt
    arm: Arm
    seed: int
    """From 0 to 2**63 - 1, and different for every trace."""
    max_tokens: int
    """For the whole trace, `prefix` included."""
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    stop: Sequence[str] = ()
    prefix: Prefix = Prefix()
    """Go on from here. The trace that comes back starts with it."""
    presence_penalty: float = 0.0
    """Subtracted from the logit of each token that the trace has."""
    repetition_penalty: float = 1.0
    """Divides the positive, and multiplies the negative logits of the tokens in the prompt and the trace."""

    @property
    def has_penalty(self) -> bool:
        return self.presence_penalty != 0 or self.repetition_penalty != 1


@dataclass(frozen=True)
class Completion:
    """A completion is a trace as an engine returns it, before it is stored or graded."""

    key: int
    text: str
    """Without the stop token, and cut before the first stop string. Thinking tags stay."""
    finish_reason: str
    """`stop` or `length`."""
    tokens: int | None
    """Generated tokens, the stop token included; None if a server does not say."""
    entropy: float | None
    """Mean over the drawn tokens, in nats, of softmax(logits) before penalties, temperature and filters."""
    token_ids: Sequence[int] = ()
    token_entropy: Sequence[float] = ()
    restarted: bool = False
    """An earlier try was lost on its way. Long traces are lost more often, so the run counts these."""
    signals: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Further signals, by name. Those that `tsbatch.fields` declares are kept."""


class Engine(ABC):
    """An engine draws traces from one model.

    Its class methods run on the login node, without torch or a GPU. The rest runs in the job.
    """

    continues: ClassVar[bool] = False
    """Whether `unfinished` gives prefixes that a later request can go on from."""
    takes: ClassVar[frozenset[str]] = frozenset()
    """Those of `FURTHER_KEYS` that it honours. A config that sets another is refused."""
    is_remote: ClassVar[bool] = False
    """Whether a server samples for it. It then needs no GPU, and a model's id never names a folder."""
    loads_weights: ClassVar[bool] = False
    """Whether it loads the model with torch, from a folder or the hub's cache."""
    extra: ClassVar[str | None] = None
    """The package that it needs, which is also the name of tsbatch's extra that installs it."""
    family: ClassVar[str | None] = None
    """Engines of one family draw from the same distribution, so a run may change between them."""
    made_for: tuple[ModelSpec | None, int | None]
    """The `spec` and the `longest` that it was made with, from which `evaluate` knows its model."""

    def __new__(cls, /, spec: Any = None, longest: Any = None, *_: Any, **__: Any) -> Self:
        engine = super().__new__(cls)
        engine.made_for = (spec, longest) if isinstance(spec, ModelSpec) else (None, None)
        return engine

    @classmethod
    def check(cls, spec: ModelSpec, arms: Sequence[Arm]) -> None:
        """Raise InputError for settings that the engine cannot honour. Quick, and offline."""
        return

    @classmethod
    def sampling_args(cls, spec: ModelSpec) -> dict[str, Any]:
        """The `engine_args` that change what is sampled, and so cannot change within a run."""
        return {}

    @classmethod
    def pin(cls, spec: ModelSpec, download: bool = True) -> Pin:
        """Fetch what jobs will need and say which revisions it is. Raises InputError if it cannot be had.

        Without `download` it is quick and offline, and leaves out what is not on disk already.
        """
        return Pin()

    @classmethod
    def render(cls, spec: ModelSpec, chats: Sequence[Chat]) -> list[Prompt]:
        """Apply the chat template and tokenize. This happens once; the run keeps the result."""
        return [Prompt(chat, plain_text(chat)) for chat in chats]

    @classmethod
    def check_prompts(cls, spec: ModelSpec, arms: Sequence[Arm], prompts: Sequence[Prompt]) -> None:
        """Raise InputError for an arm that cannot be sampled from these rendered prompts."""
        return

    @abstractmethod
    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        """Load the model. `longest` is the most tokens that a prompt and its trace will have together."""

    @abstractmethod
    def provenance(self) -> dict[str, str]:
        """At least `engine`, `engine_version` and `entropy_kind`: `exact`, `lower_bound` or `none`.

        A `caveat` is a sentence that `doctor --probe` shows as a warning. `tokens_a_step` is the mean so far,
        which `status` and the forecast show, and `batch_size` the most traces in flight.
        """

    @abstractmethod
    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        """After every step, yield the traces that it ended: often none, as a yield also shows life.

        Requests are drawn lazily, as there is room. With early exit, `requests` may run dry and have more
        after a later step: an engine that asks again keeps its batch fuller. Closing the iterator drops the
        unfinished ones and leaves the engine ready for another call.
        """

    def unfinished(self) -> dict[int, Prefix]:
        """Between two steps: by key, what each request that has started and not been yielded has so far.

        Saved with the finished traces, this is a snapshot from which sampling goes on without favouring
        short traces. An engine that cannot continue a trace gives empty prefixes.
        """
        return {}

    def close(self) -> None:  # noqa: B027
        """Free the model and end any processes."""
