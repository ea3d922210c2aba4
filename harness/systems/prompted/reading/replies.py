"""One reply, read as the answer to one question."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.core.predictions import Details, Status
from harness.core.requests import Reply, Request, TokenChoices
from harness.core.tasks import NO, Label, classes_of
from harness.engines.refusals import is_refusal
from harness.support.folding import squeeze
from harness.systems.prompted.reading.echoes import after_restating, copies_an_example
from harness.systems.prompted.reading.lists import read_labels, read_votes
from harness.systems.prompted.reading.text import read_label
from harness.systems.prompted.reading.vocabulary import Vocabulary

_ROUNDING = 1e-7  # of a log-probability in float32
_LEAST_CHANCE = 1e-15
_JUST_AHEAD = 1 + 1e-6


@dataclass(frozen=True, slots=True)
class Reading:
    status: Status
    label: Label | None = None
    probs: Mapping[str, float] | None = None
    raw: str | None = None
    details: Details = field(default_factory=Details)
    scored: bool = False  # from a local engine's probabilities, with nothing written


def failure(reply: Reply) -> Reading | None:
    if reply.finish == "error":
        return Reading("error", details={"error": reply.text})
    return Reading("refused", raw=reply.text) if reply.finish == "refusal" else None


def read_reply(
    reply: Reply, words: Vocabulary, min_mass: float, multi_label: bool = False, asked: Request | None = None
) -> Reading:
    """Probabilities are given only where the labels hold at least half of `min_mass`; below that they are noise."""
    if failed := failure(reply):
        return failed
    if reply.scores is not None:
        masses = {label: reply.scores[word] for label, word in words.words.items()}
        details: Details = {"label_mass": sum(masses.values())}
        if details["label_mass"] < min_mass / 2:
            return Reading("unparsed", details=details, scored=True)
        label = max(masses, key=masses.__getitem__)
        return Reading("ok", label, _normalised(masses), words.words[label], details, scored=True)
    if reply.finish == "planned":
        return Reading("unparsed", details={"planned": True})
    read, truncated = read_labels if multi_label else read_label, reply.finish == "length"
    parsed = read(reply.text, words, truncated)
    if parsed.label is None:
        return Reading(parsed.status, raw=reply.text)
    if asked and "\n" in reply.text:
        rest = after_restating(reply.text, asked)
        if (rest and read(rest, words, truncated).label not in (None, parsed.label)) or copies_an_example(
            reply.text, asked
        ):
            return Reading("unparsed", raw=reply.text)
    if parsed.label == (NO,) and words.allows_none:
        return Reading("ok", (), raw=reply.text)
    if parsed.label == () and NO in words.words:
        return Reading("ok", (NO,), raw=reply.text)
    if not set(classes_of(parsed.label)) <= words.words.keys():
        return Reading("unparsed", raw=reply.text)
    masses, bound = _deciding_masses(reply.tokens, reply.text, parsed.offset, words) if reply.tokens else ({}, 0)
    if not isinstance(parsed.label, str) or parsed.label not in masses:
        return Reading("ok", parsed.label, raw=reply.text)
    details = {"label_mass": sum(masses.values())}
    if details["label_mass"] < min_mass / 2:
        return Reading("ok", parsed.label, raw=reply.text, details=details)
    details["partial"] = len(masses) < len(words.words)
    masses = {label: masses.get(label, bound) for label in words.words}
    # The rivals are only first tokens, which may begin other words, so they never overrule what was written.
    masses[parsed.label] = max(mass * (1 if label == parsed.label else _JUST_AHEAD) for label, mass in masses.items())
    return Reading("ok", parsed.label, _normalised(masses), reply.text, details)


def confirmed(scored: Reading, written: Reading) -> Reading:
    """The text decides an item whose scores were unsure. The scores are kept where they say the same."""
    probs = scored.probs if written.label and scored.label == written.label else None
    return replace(written, probs=probs, details={**scored.details, **written.details, "generated": True})


def followed_up(first: Reading, second: Reading) -> Reading:
    """A reply that gave no plain label, with the answer to being asked for the label alone."""
    raw = "\n".join(filter(None, [first.raw, second.raw]))
    return replace(second, raw=raw, details={**first.details, **second.details, "asked_again": True})


def _normalised(masses: Mapping[str, float]) -> dict[str, float]:
    total = sum(masses.values())
    return {label: mass / total for label, mass in masses.items()}


def _deciding_masses(tokens: TokenChoices, text: str, offset: int, words: Vocabulary) -> tuple[dict[str, float], float]:
    """Each label's probability at the first token, from where the answer starts, that tells the labels apart; and the
    most that a token outside that list can have."""
    # Counted from the end and in ASCII letters: servers trim the text, and split other characters across tokens.
    remaining = len(_ascii(text[offset:]))
    first = len(tokens)
    while first > 0 and remaining > 0:
        first -= 1
        remaining -= 0 if tokens[first][0].startswith("<") else len(_ascii(tokens[first][0]))
    said = ""
    for token, rivals in tokens[first:]:
        if len(words.labels_begun_by(said + token)) > 1:
            said += token
            continue
        masses: dict[str, float] = {}
        for rival, logprob in rivals:
            labels = words.labels_begun_by(said + rival) if not said or squeeze(rival) else set()
            if len(labels) == 1 and logprob > -9999:
                (label,) = labels
                masses[label] = masses.get(label, 0.0) + math.exp(min(logprob, 0.0))
        listed = [math.exp(min(logprob, 0.0)) for _, logprob in rivals if logprob > -9999]
        return masses, max(_LEAST_CHANCE, min([*listed, max(1 - sum(listed), _ROUNDING)]))
    return {}, 0.0


def _ascii(text: str) -> str:
    return "".join(character for character in text if character.isascii() and character.isalnum())


def read_panel(reply: Reply, words: Vocabulary, wanted: int, multi_label: bool) -> Reading:
    """A reply of several votes. Votes past the number wanted are left out; fewer are used as they are."""
    if failed := failure(reply):
        return failed
    votes = read_votes(reply.text, words, multi_label, reply.finish == "length")
    counted = [vote for vote in votes[:wanted] if set(classes_of(vote)) <= words.words.keys()]
    if not counted:
        return Reading("refused" if is_refusal(reply.text) else "unparsed", raw=reply.text)
    details: Details = {"votes": [*votes[:wanted]], "irregular_votes": len(votes) != wanted}
    return Reading("ok", None, shares(counted, list(words.words)), reply.text, details)


def shares(votes: Sequence[Label], labels: Sequence[str]) -> dict[str, float]:
    return {label: sum(label in classes_of(vote) for vote in votes) / len(votes) for label in labels}
