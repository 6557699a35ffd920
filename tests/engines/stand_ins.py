"""Stand-ins that put the torch engine's loop into the situations of a GPU and of real traces."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import torch

from tsbatch.arms import Arm
from tsbatch.engines import Prompt, Request
from tsbatch.engines.local.tokens import load_tokenizer
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.engines.torch import loop, step
from tsbatch.engines.torch.admission import Admission
from tsbatch.engines.torch.attention import PAGE
from tsbatch.engines.torch.batch import Batch
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.engines.torch.guesser import Guesser
from tsbatch.engines.torch.pace import Pace
from tsbatch.engines.torch.pages import Pages
from tsbatch.engines.torch.reading import context_of
from tsbatch.engines.torch.runner import PaddingRunner


@contextmanager
def padded_steps(**changes):
    """Have engines that load meanwhile take a GPU's steps: padded, and several between two looks."""
    (plain,) = loop.ways_for(torch.device("cpu"))
    way = replace(
        plain, **{"name": "padded", "stepper": step.Stepper, "runner": PaddingRunner, "tokens": 96} | changes
    )
    with (
        mock.patch.object(loop, "ways_for", lambda *_: [way, plain]),
        mock.patch("tsbatch.engines.torch.pace.MOST_STEPS", 4),
    ):
        yield


class NoModel:
    """This takes a model's place where only the loop matters. It counts the work that it is given."""

    device = torch.device("cpu")

    def __init__(self, vocabulary_size):
        self.vocabulary_size, self.steps, self.tokens, self.read, self.attended = vocabulary_size, 0, 0, 0, 0

    def forward(self, tokens, positions, slots, prompts, own, needs_logits):
        self.steps += 1
        self.tokens += len(tokens) * needs_logits
        self.read += int(own.starts[-1]) * (not needs_logits)
        self.attended += int(own.lengths.sum())
        return tokens[:, None]

    @staticmethod
    def draw(logits, rules, seeds, positions):
        return torch.zeros_like(seeds), torch.ones(len(seeds), 3)


@contextmanager
def without_a_model(spec, rows, cache_tokens, longest, guesses=0, runner=PaddingRunner, table_bits=20):
    """Yield a torch engine whose loop runs on a NoModel, that model, and the Script that gives its tokens."""
    engine = TorchEngine.__new__(TorchEngine)
    engine._vocabulary, engine._longest = Vocabulary(spec), longest
    engine._batch, engine._tokens, engine._row_steps = None, 0, 0
    model = NoModel(len(load_tokenizer(spec)))
    most = loop.AUTO_GUESSES if guesses == "auto" else guesses
    guesser = Guesser(model.device, table_bits) if guesses else None
    stepper = step.Stepper(model, guesser, step.Shape(4096, rows, most), cache_tokens // PAGE, longest)
    with Script(model.device).in_place(NoModel.draw) as script:
        steps = runner(stepper)
        engine._loop = loop.Loop("stand-in", rows, partial(Batch, steps, Pace(steps, guesses), Admission()))
        yield engine, model, script


class Script:
    """This makes the loop write given traces, whatever its model draws. A request's seed numbers its trace.

    The model and the draw still run, so steps cost what they do, and guesses stand as often as they would for
    the model that wrote the traces. Seeds past the script draw freely.
    """

    def __init__(self, device, traces=16_384, tokens=1 << 23):
        self._tokens = torch.zeros(tokens, dtype=torch.long, device=device)
        self._spans = torch.zeros(traces + 1, 2, dtype=torch.long, device=device)

    def load(self, traces):
        lengths = np.array([len(trace) for trace in traces], int)
        self._spans.zero_()
        self._spans[: len(traces)] = torch.from_numpy(np.stack([lengths.cumsum() - lengths, lengths], 1))
        self._tokens[: lengths.sum()] = torch.from_numpy(
            np.concatenate([np.zeros(0, int), *traces]).astype(int)
        )

    @contextmanager
    def in_place(self, draw=step.draw):
        def scripted(logits, rules, seeds, positions):
            tokens, signals = draw(logits, rules, seeds, positions)
            starts, lengths = self._spans[seeds.clamp(0, len(self._spans) - 1)].unbind(1)
            is_scripted = positions < lengths
            return torch.where(is_scripted, self._tokens[(starts + positions) * is_scripted], tokens), signals

        with mock.patch.object(step, "draw", scripted):
            yield self


def teach(guesser, prompt, trace):
    """Show a guesser a finished trace, as if the loop had drawn it."""
    number, *recent = context_of(Pages(len(prompt) + 1).use(tuple(prompt), 1)[0])
    windows = torch.tensor([*recent, *trace], device=guesser._table.device).unfold(0, len(recent) + 1, 1)
    windows = torch.nn.functional.pad(windows, (1, 0))
    windows[:, 0] = number
    guesser.learn(windows[:, :-1], windows[:, -1], windows[:, -1] >= 0, are_drawn=False)


def requests_of(questions, limit=None, **settings):
    """Make a request for each trace, whose seed is its number. Without a `limit`, its length is its limit."""
    prompts = [Prompt((), "", question.prompt) for question in questions]
    pairs = [(prompt, trace) for prompt, q in zip(prompts, questions, strict=True) for trace in q.traces]
    return [
        Request(i, prompt, Arm.plain(0.8), i, limit or len(trace), **settings)
        for i, (prompt, trace) in enumerate(pairs)
    ]


def replay(engine, script, questions, end, limit, **settings):
    """Get an engine ready to write the questions' traces, each with `end` as its last token.

    The result does it, and returns the number of tokens, and the tokens a step.
    """
    traces = [[*trace[:-1], end] for question in questions for trace in question.traces]
    script.load(traces)
    requests = requests_of(questions, limit, **settings)
    if guesser := engine._loop.batch.args[0].stepper.guesser:
        guesser.forget()
        for question in questions:
            for trace in question.earlier:
                teach(guesser, question.prompt, trace)

    def draw():
        before = np.array(engine._counts())
        assert all(
            trace.token_ids == traces[trace.key] for ended in engine.sample(requests) for trace in ended
        )
        tokens, steps = engine._counts() - before
        assert tokens == sum(map(len, traces))
        return int(tokens), tokens / steps

    return draw
