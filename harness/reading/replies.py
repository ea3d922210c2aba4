"""One reply, read as the answer to one question."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.core import Label, Reply, Status, TokenChoices, classes_of
from harness.reading.text import is_refusal, read_label, read_labels, read_votes
from harness.reading.vocabulary import Vocabulary, squeeze


@dataclass(frozen=True, slots=True)
class Reading:
    status: Status
    label: Label | None = None
    probs: Mapping[str, float] | None = None
    raw: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)


def failure(reply: Reply) -> Reading | None:
    if reply.finish == "error":
        return Reading("error", details={"error": reply.text})
    return Reading("refused", raw=reply.text) if reply.finish == "refusal" else None


def read_reply(reply: Reply, words: Vocabulary, min_mass: float, multi_label: bool = False) -> Reading:
    """Probabilities are given only where the labels hold at least half of `min_mass`; below that they are noise."""
    if failed := failure(reply):
        return failed
    if reply.scores is not None:
        masses = {label: reply.scores[word] for label, word in words.words.items()}
        details = {"label_mass": sum(masses.values())}
        if details["label_mass"] < min_mass / 2:
            return Reading("unparsed", details=details)
        label = max(masses, key=masses.__getitem__)
        return Reading("ok", label, _normalised(masses), words.words[label], details)
    parsed = (read_labels if multi_label else read_label)(reply.text, words, reply.finish == "length")
    if parsed.label is None:
        return Reading(parsed.status, raw=reply.text)
    if not set(classes_of(parsed.label)) <= words.words.keys():
        return Reading("unparsed", raw=reply.text)
    masses = _deciding_masses(reply.tokens, reply.text, parsed.offset, words) if reply.tokens else {}
    if not isinstance(parsed.label, str) or parsed.label not in masses:
        return Reading("ok", parsed.label, raw=reply.text)
    mass = sum(masses.values())
    if mass < min_mass / 2:
        return Reading("ok", parsed.label, raw=reply.text, details={"label_mass": mass})
    probs = _normalised({label: masses.get(label, 0.0) for label in words.words})
    label = max(probs, key=lambda name: (probs[name], name == parsed.label))
    return Reading("ok", label, probs, reply.text, {"label_mass": mass, "partial": len(masses) < len(probs)})


def confirmed(scored: Reading, written: Reading) -> Reading:
    """The text decides an item whose scores were unsure. The scores are kept where they say the same."""
    probs = scored.probs if scored.label == written.label else None
    return replace(written, probs=probs, details={**scored.details, **written.details, "generated": True})


def _normalised(masses: Mapping[str, float]) -> dict[str, float]:
    total = sum(masses.values())
    return {label: mass / total for label, mass in masses.items()}


def _deciding_masses(tokens: TokenChoices, text: str, offset: int, words: Vocabulary) -> dict[str, float]:
    """Each label's probability at the first token, from where the answer starts, that tells the labels apart."""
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
            labels = words.labels_begun_by(said + rival) if squeeze(rival) else set()
            if len(labels) == 1 and logprob > -9999:
                label = labels.pop()
                masses[label] = masses.get(label, 0.0) + math.exp(min(logprob, 0.0))
        return masses
    return {}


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
    details = {"votes": votes[:wanted], "irregular_votes": len(votes) != wanted}
    return Reading("ok", None, shares(counted, list(words.words)), reply.text, details)


def shares(votes: Sequence[Label], labels: Sequence[str]) -> dict[str, float]:
    return {label: sum(label in classes_of(vote) for vote in votes) / len(votes) for label in labels}
