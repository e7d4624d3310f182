"""A language model as grader, behind any OpenAI-compatible endpoint."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import openai

from unmirage.errors import UnmirageError
from unmirage.metrics.options import Options
from unmirage.records import read_text, require
from unmirage.storage import Place, cache_folder

T = TypeVar("T")

# Named slots, and not str.format, since prompts that show JSON are full of other braces.
_SLOT = re.compile(r"\{(\w+)\}")
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Grades(Generic[T]):
    parsed: dict[str, T]
    unparsed: dict[str, str]
    """By question id, the last reply that held no grade. These stay out of every mean."""


class Judge(Generic[T]):
    def __init__(
        self,
        options: Options,
        prompt: str,
        parse: Callable[[str], T | None],
        temperatures: Sequence[float] = (0.0,),
    ) -> None:
        """A reply for which `parse` gives None is asked for again, at the next temperature."""
        if not (options.judge_url and options.judge_model):
            raise UnmirageError("this benchmark needs a judge: give --judge-url and --judge-model")
        if not re.match(r"https?://", options.judge_url):
            raise UnmirageError("--judge-url should start with http:// or https://")
        if options.judge_workers < 1 or options.judge_retries < 0:
            raise UnmirageError("--judge-workers must be 1 or more, and --judge-retries 0 or more")
        self.options, self.parse, self.temperatures = options, parse, temperatures
        self.model, self.prompt = options.judge_model, prompt
        self.cache = options.judge_cache or cache_folder() / "judge"
        wording = "unmirage's own prompt, not the official one"
        if file := options.judge_prompt:
            self.prompt, wording = read_text(file), f"the prompt in {file.name}"
            problem = f"{file} lacks these slots, each a name in braces: {{}}"
            require(_SLOT.findall(prompt), _SLOT.findall(self.prompt), problem)
        self.name = f"{self.model}, with {wording}"

    def grade(self, cases: Mapping[str, Mapping[str, str]]) -> Grades[T]:
        """Grade each case, which holds the texts for the prompt's slots."""
        client = openai.OpenAI(
            base_url=self.options.judge_url,
            api_key=os.environ.get(self.options.judge_key_variable) or "no-key",
            max_retries=self.options.judge_retries,
            timeout=_TIMEOUT_SECONDS,
        )
        with client, ThreadPoolExecutor(self.options.judge_workers) as pool:
            replies = list(pool.map(lambda case: self._reply(client, case), cases.values()))
        grades: Grades[T] = Grades({}, {})
        for key, reply in zip(cases, replies, strict=True):
            if (grade := self.parse(reply)) is None:
                grades.unparsed[key] = " ".join(reply.split())
            else:
                grades.parsed[key] = grade
        if grades.unparsed and not grades.parsed:
            raise UnmirageError(f"no reply of {self.model} held a grade. One was {reply!r:.200}")
        return grades

    def _reply(self, client: openai.OpenAI, case: Mapping[str, str]) -> str:
        prompt = _SLOT.sub(lambda slot: case.get(slot[1], slot[0]), self.prompt)
        request = json.dumps([self.options.judge_url, self.model, prompt])
        cached = self.cache / f"{hashlib.sha256(request.encode()).hexdigest()}.txt"
        if cached.exists():
            return read_text(cached)
        for temperature in self.temperatures:
            reply = self._ask(client, prompt, temperature)
            if self.parse(reply) is not None:  # a useless reply is worth asking for again later
                Place.at(cached).write(reply.encode())
                break
        return reply

    def _ask(self, client: openai.OpenAI, prompt: str, temperature: float) -> str:
        try:
            completion = client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": prompt}],
                temperature=temperature,
            )
        except openai.OpenAIError as error:
            # Servers quote a rejected key, so neither their text nor the chained error may pass.
            reason = " ".join(str(error).replace(client.api_key, "<key>").split())
            way_out = f"Check --judge-url, --judge-model and ${self.options.judge_key_variable}"
            raise UnmirageError(f"the judge failed: {reason:.300}. {way_out}") from None
        if not getattr(completion, "choices", None):
            raise UnmirageError(
                "--judge-url did not answer with a chat completion. Is /v1 missing?"
            )
        return completion.choices[0].message.content or ""
