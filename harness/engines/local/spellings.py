"""The likely spellings of label words, as a tree of tokens, and their summed probabilities."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from harness.support.errors import InputError

SPELLINGS_VERSION = 1  # in the reply key; raise it when `spellings` changes
TOLERANCE = 5e-4  # the most that the branches not followed may hold, as a share of the labels' probability
ONE_TOKEN_TOLERANCE = 0.1  # for words of one token, whose quoted and bold forms divide much as the bare ones do
_OPENERS = ("'", '"', "[", "**")

Path = tuple[int, ...]
Edges = dict[Path, dict[int, float]]  # for each prefix that was scored, the probability of each next token


def _spaces(prompt_end: str) -> list[str]:
    return [""] if prompt_end[-1:].isspace() else [" "] if prompt_end.endswith(":") else ["", " "]


def spellings(word: str, prompt_end: str) -> list[str]:
    bare = [space + form for form in (word, word.upper(), word.capitalize(), word.lower()) for space in ("", " ")]
    openings = [space + opener for opener in _OPENERS for space in _spaces(prompt_end)]
    return list(dict.fromkeys(bare + [opening + form for form in (word, word.capitalize()) for opening in openings]))


class SpellingTree:
    def __init__(self, encode: Callable[[str], list[int]], prompt_end: str, words: Sequence[str]) -> None:
        context = encode(prompt_end)

        def tokens(spelling: str) -> Path:
            joint = encode(prompt_end + spelling)
            # Where a token would span prompt and label, the prompt keeps its tokens, as it does in generation.
            intact = joint[: len(context)] == context and len(joint) > len(context)
            return tuple(joint[len(context) :] if intact else encode(spelling))

        found = {word: {tokens(spelling) for spelling in spellings(word, prompt_end)} - {()} for word in words}
        self.paths: dict[str, list[Path]] = {}
        for word, paths in found.items():
            own = paths.difference(*(other for name, other in found.items() if name != word))
            self.paths[word] = sorted(path for path in own if not any(_extends(path, other) for other in own))
            if not own:
                raise InputError(f"The model's tokenizer cannot tell the label word '{word}' from the others.")
        self.branches: dict[Path, list[int]] = {}  # parents come before their children
        self._begun: dict[Path, set[str]] = {}
        for word, path in ((word, path) for word, paths in self.paths.items() for path in paths):
            for depth, token in enumerate(path):
                self._begun.setdefault(path[:depth], set()).add(word)
                if token not in self.branches.setdefault(path[:depth], []):
                    self.branches[path[:depth]].append(token)
        self._longer = {
            word: [p for name, paths in self.paths.items() if name != word for p in paths if _extends_any(p, own)]
            for word, own in self.paths.items()
        }
        self.one_token = not any(self._longer.values()) and all(
            len(tokens(space + word)) == 1 for word in words for space in _spaces(prompt_end)
        )

    def _spelt_out(self, edges: Edges) -> dict[str, float]:
        """A word that begins another ('harm', 'harmless') does not get the probability of the longer one."""
        return {
            word: max(0.0, _total(paths, edges) - _total(self._longer[word], edges))
            for word, paths in self.paths.items()
        }

    def _open_ends(self, edges: Edges) -> dict[Path, float]:
        ends = (path for path in self.branches if path not in edges and path[:-1] in edges)
        return {path: _probability(path, edges) for path in ends}

    def _steps(self, edges: Edges) -> list[Path]:
        """The prefixes to score next: none once the rest cannot move a label's share by more than the tolerance."""
        if not edges:
            return [()]
        ends, found = self._open_ends(edges), sum(self._spelt_out(edges).values())
        if self.one_token and len(edges) == 1 and sum(ends.values()) <= ONE_TOKEN_TOLERANCE * found:
            return []
        # Hopeful while much is open; a branch left now comes up again if the others turn out to hold little.
        allowance = TOLERANCE * max([found, *ends.values()])
        for path in sorted(ends, key=ends.__getitem__):
            if (allowance := allowance - ends[path]) >= 0:
                del ends[path]
        return list(ends)

    def _walk(self, edges: Edges) -> tuple[Edges, list[Path]]:
        """The edges that count and those still missing. What an engine scored beyond them changes no result."""
        used: Edges = {}
        while steps := self._steps(used):
            if missing := [path for path in steps if path not in edges]:
                return used, missing
            used |= {path: edges[path] for path in steps}
        return used, []

    def worth_scoring(self, edges: Edges) -> list[Path]:
        return self._walk(edges)[1]

    def scores(self, edges: Edges) -> dict[str, float]:
        """A branch not followed stands for the one word that it begins, so that sure items keep their order."""
        used = self._walk(edges)[0]
        scores = self._spelt_out(used)
        for path, chance in () if self.one_token else self._open_ends(used).items():
            if len(self._begun[path]) == 1:
                scores[next(iter(self._begun[path]))] += chance
        return scores

    def below(self, prefix: Path) -> list[Path]:
        """The prefix and all longer ones that begin with it, parents first."""
        return [path for path in self.branches if path[: len(prefix)] == prefix]

    def next_pass(self, edges: Edges) -> list[Path]:
        """For engines that score many prefixes at once: the first token, then all that can still matter."""
        return [path for prefix in self.worth_scoring(edges) for path in self.below(prefix)] if edges else [()]


def _extends(path: Path, prefix: Path) -> bool:
    return len(path) > len(prefix) and path[: len(prefix)] == prefix


def _extends_any(path: Path, prefixes: Iterable[Path]) -> bool:
    return any(_extends(path, prefix) for prefix in prefixes)


def _probability(path: Path, edges: Mapping[Path, Mapping[int, float]]) -> float:
    probability = 1.0
    for depth, token in enumerate(path):
        probability *= edges.get(path[:depth], {}).get(token, 0.0)
    return probability


def _total(paths: Iterable[Path], edges: Edges) -> float:
    return sum(_probability(path, edges) for path in paths)
