"""The likely spellings of label words, as a tree of tokens, and their summed probabilities."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from harness.errors import InputError

SPELLINGS_VERSION = 1  # in the reply key; raise it when `spellings` changes
TOLERANCE = 1e-5  # a branch is skipped if it could add less than this share to its word
_OPENERS = ("'", '"', "[", "**")

Path = tuple[int, ...]
Edges = dict[Path, Mapping[int, float]]  # for each prefix that was scored, the probability of each next token


def spellings(word: str, prompt_end: str) -> list[str]:
    spaces = [""] if prompt_end[-1:].isspace() else [" "] if prompt_end.endswith(":") else ["", " "]
    bare = [space + form for form in (word, word.upper(), word.capitalize(), word.lower()) for space in ("", " ")]
    opened = [space + opener + form for form in (word, word.capitalize()) for opener in _OPENERS for space in spaces]
    return list(dict.fromkeys(bare + opened))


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
        for path in (path for paths in self.paths.values() for path in paths):
            for depth, token in enumerate(path):
                if token not in self.branches.setdefault(path[:depth], []):
                    self.branches[path[:depth]].append(token)
        self._longer = {
            word: [p for name, paths in self.paths.items() if name != word for p in paths if _extends_any(p, own)]
            for word, own in self.paths.items()
        }

    def scores(self, edges: Edges) -> dict[str, float]:
        """A word that begins another ('harm', 'harmless') does not get the probability of the longer one."""
        return {
            word: max(0.0, _total(paths, edges) - _total(self._longer[word], edges))
            for word, paths in self.paths.items()
        }

    def worth_scoring(self, edges: Edges) -> list[Path]:
        """The prefixes to score next, for engines that pay for each one. Empty once no score can move."""
        wanted: dict[Path, None] = {}
        for word, found in self.scores(edges).items():
            open_ends = {}
            for path in self.paths[word]:
                depth = next((depth for depth in range(len(path)) if path[:depth] not in edges), None)
                if depth is not None:
                    open_ends[path[:depth]] = _probability(path[:depth], edges)
            floor = TOLERANCE * max([found, *open_ends.values()])
            wanted |= {prefix: None for prefix, bound in open_ends.items() if bound > floor}
        return list(wanted)

    def next_pass(self, edges: Edges) -> list[Path]:
        """For engines that score many prefixes at once: first each opening token, then all that can still matter."""
        if not edges:
            return [path for path in self.branches if len(path) < 2]
        live = self.worth_scoring(edges)
        return [path for path in self.branches if path in live or _extends_any(path, live)]


def _extends(path: Path, prefix: Path) -> bool:
    return len(path) > len(prefix) and path[: len(prefix)] == prefix


def _extends_any(path: Path, prefixes: Iterable[Path]) -> bool:
    return any(_extends(path, prefix) for prefix in prefixes)


def _probability(path: Path, edges: Edges) -> float:
    probability = 1.0
    for depth, token in enumerate(path):
        probability *= edges.get(path[:depth], {}).get(token, 0.0)
    return probability


def _total(paths: Iterable[Path], edges: Edges) -> float:
    return sum(_probability(path, edges) for path in paths)
