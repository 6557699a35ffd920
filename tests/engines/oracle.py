"""What a trace should be, from a plain float32 forward pass and transformers' own filters."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from tsbatch.arms import Arm
from tsbatch.engines import Prefix, Request
from tsbatch.engines.local import tokens
from tsbatch.engines.local.drawing import draw


def prompts_for(spec, *questions):
    return tokens.render(spec, [[{"role": "user", "content": question}] for question in questions])


def requests_for(prompts, arms, samples, max_tokens, **settings):
    arms = [arm if isinstance(arm, Arm) else Arm.plain(arm) for arm in arms]
    pairs = [(prompt, arm) for prompt in prompts for arm in arms for _ in range(samples)]
    seeds = np.random.default_rng(0).integers(2**63, size=len(pairs)).tolist()
    return [Request(i, *pair, seeds[i], max_tokens, **settings) for i, pair in enumerate(pairs)]


def are_drawn(trace):
    return ~np.isnan(trace.token_entropy[: len(trace.token_ids)])


class Oracle:
    def __init__(self, folder, adapter=None, **overrides):
        transformers = tokens.import_transformers()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, **overrides
        )
        self.folder = folder
        if adapter:
            import peft

            self.model = peft.PeftModel.from_pretrained(self.model, adapter).merge_and_unload()

    @torch.no_grad()
    def logits(self, request, trace):
        """One row for each token of the trace."""
        ids = torch.tensor([[*request.prompt.token_ids, *trace.token_ids[:-1]]])
        return self.model(ids, use_cache=False).logits[0, -len(trace.token_ids) :].double()

    def penalized(self, request, trace):
        """The logits after the request's penalties, one token at a time."""
        rows = self.logits(request, trace).clone()
        repetition = tokens.import_transformers().RepetitionPenaltyLogitsProcessor(request.repetition_penalty)
        for position, row in enumerate(rows):
            before = trace.token_ids[:position]
            row[:] = repetition(torch.tensor([[*request.prompt.token_ids, *before]]), row[None])[0]
            row[list(set(before))] -= request.presence_penalty
        return rows

    def entropy(self, request, trace):
        return torch.distributions.Categorical(logits=self.logits(request, trace)).entropy().numpy()

    def signals(self, request, trace):
        drawn = are_drawn(trace)
        logs = self.logits(request, trace).log_softmax(-1).numpy()[drawn]
        return {
            "logprob": logs[np.arange(len(logs)), np.array(trace.token_ids)[drawn]].mean(),
            "certainty": -logs.mean() - np.log(logs.shape[1]),
        }

    def prefix(self, request, trace, count):
        """What a snapshot would hold after the first `count` tokens."""
        start = replace(trace, token_ids=trace.token_ids[:count])
        return Prefix(start.token_ids, trace.token_entropy[:count], self.signals(request, start))

    def largest_error(self, requests, traces):
        """Of any token's entropy, and of any trace's mean entropy, log-probability or certainty."""
        errors = []
        for request, trace in zip(requests, traces, strict=True):
            drawn = are_drawn(trace)
            expected, found = self.entropy(request, trace)[drawn], np.array(trace.token_entropy)[drawn]
            assert drawn.all() or trace.signals["forced"]
            assert trace.tokens == len(trace.token_ids) == len(trace.token_entropy) <= request.max_tokens
            errors += [*np.abs(expected - found), abs(expected.mean() - trace.entropy)]
            errors += [
                abs(value - trace.signals[name]) for name, value in self.signals(request, trace).items()
            ]
        return np.max(errors)

    @cached_property
    def tokenizer(self):
        return tokens.import_transformers().AutoTokenizer.from_pretrained(self.folder)

    def text(self, ids):
        return self.tokenizer.decode([token for token in ids if token < len(self.tokenizer)])


def probabilities(logits, temperature, min_p=0.0, top_k=0, top_p=1.0):
    transformers = tokens.import_transformers()
    logits = logits / temperature
    if min_p:
        logits = transformers.MinPLogitsWarper(min_p)(None, logits)
    if top_k:
        logits = transformers.TopKLogitsWarper(top_k)(None, logits)
    if top_p < 1:
        logits = transformers.TopPLogitsWarper(top_p)(None, logits)
    return logits.softmax(-1).numpy()


def fit(chances, drawn):
    """The p-value of the tokens `drawn` under `chances`, one row a token; 0 if one of them is impossible.

    The mass of the likelier tokens, plus a random share of the drawn one's, is uniform if they fit.
    """
    from scipy import stats  # here, as `make gpu-check` imports this module and must run without it

    own = chances[np.arange(len(drawn)), drawn]
    likelier = (chances * (chances > own[:, None])).sum(1)
    share = np.random.default_rng(0).random(len(own))
    return stats.kstest(likelier + share * own, "uniform").pvalue if own.all() else 0.0


def exact_signals(logits, tokens):
    """Entropy, log-probability and certainty by row, in float64. Tokens at -inf do not count."""
    logs = logits.double().log_softmax(-1)
    finite = logs.masked_fill(logs == -torch.inf, 0)
    count = (logs != -torch.inf).sum(-1)
    drawn = logs[torch.arange(len(logs), device=logs.device), tokens]
    columns = [-(logs.exp() * finite).sum(-1), drawn, -finite.sum(-1) / count - count.double().log()]
    return torch.stack(columns, 1).cpu().numpy()


def draw_from(logits, rule, seeds, positions):
    """Draw a token from one row of logits for each seed and position."""
    seeds, positions = (torch.tensor(list(numbers), device=logits.device) for numbers in (seeds, positions))
    rules = torch.tensor([rule], dtype=torch.float32, device=logits.device).expand(len(seeds), -1)
    return draw(logits.expand(len(seeds), -1), rules, seeds, positions)[0]
