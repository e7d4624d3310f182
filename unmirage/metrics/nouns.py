"""Nouns and their similarity for AMBER, from a trained spaCy pipeline."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache

from unmirage.errors import UnmirageError
from unmirage.metrics.english import TOKEN, WORDNET_MISSES, noun_forms

SIMILAR = 0.8
"""The official bound on the cosine of two word vectors."""

_UNUSED = ["parser", "senter", "attribute_ruler", "lemmatizer", "ner"]


class Nouns:
    def __init__(self, pipeline: str, known: Collection[str]) -> None:
        import spacy  # which imports torch, so that no other scorer may

        try:
            self._nlp = spacy.load(pipeline, exclude=_UNUSED)
        except OSError as error:
            way_out = "run `python -m spacy download en_core_web_lg`, or give --spacy-pipeline"
            raise UnmirageError(
                f'AMBER needs the spaCy pipeline "{pipeline}": {way_out}'
            ) from error
        if not (self._nlp.vocab.vectors.size and self._nlp.has_pipe("tagger")):
            raise UnmirageError(f'AMBER needs a tagger and word vectors, which "{pipeline}" lacks')
        self.name = "{lang}_{name} {version}".format_map(self._nlp.meta)
        self._lemmas = _lemmas(known)
        self._word = cache(self._nlp.make_doc)

    def find(self, texts: Iterable[str]) -> Iterator[list[str]]:
        """For each text, the lemmas of its known nouns. Case matters, as it does officially."""
        from spacy.tokens import Doc

        # spaCy's own tokens would find a dog in "dog-friendly", which the official ones do not.
        docs = (Doc(self._nlp.vocab, words=TOKEN.findall(text)) for text in texts)
        for doc in self._nlp.pipe(docs):
            nouns = (token.text for token in doc if token.tag_.startswith("NN"))
            yield [self._lemmas[noun] for noun in nouns if noun in self._lemmas]

    def are_similar(self, first: str, second: str) -> bool:
        a, b = self._word(first), self._word(second)
        return bool(a.vector_norm and b.vector_norm and a.similarity(b) > SIMILAR)


def _lemmas(known: Collection[str]) -> dict[str, str]:
    """The word behind each form, as far as WordNet's lemmatiser finds it."""
    lemmas = {form: word for word in sorted(known) for (form,) in noun_forms((word,))}
    lemmas |= {word: word for word in known}  # "people" is not "person"
    return {form: word for form, word in lemmas.items() if form not in WORDNET_MISSES}
