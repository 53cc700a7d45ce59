"""Seeded chats with checkable answers, as OpenAI-style messages."""

import json
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tests.toy import phrases

Json = dict[str, Any]
HELD_OUT_ONE_IN = 16
LETTERS = "eeeettttaaaooooiiinnnssshhrrrddllccuummwfgypbvkjxqz"


@dataclass
class Chat:
    task: str
    tools: list[Json]
    messages: list[Json]  # Each assistant message is the one right reply to those before it.


@dataclass
class Exchange:
    problem: object  # What is held out, whatever its phrasing.
    messages: list[Json]


def is_held_out(problem: object) -> bool:
    return zlib.crc32(repr(problem).encode()) % HELD_OUT_ONE_IN == 0


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def assistant(thought: str, text: str) -> Json:
    return {"role": "assistant", "reasoning_content": thought, "content": text}


def tool_step(name: str, arguments: list[Json], results: list[str]) -> list[Json]:
    calls = [{"type": "function", "function": {"name": name, "arguments": a}} for a in arguments]
    request = assistant(f"I will call {name}.", "") | {"tool_calls": calls}
    return [request, *({"role": "tool", "content": result} for result in results)]


class Chats:
    """Chats whose last problem is held out, or chats without any such problem."""

    def __init__(self, seed: int, held_out: bool) -> None:
        self.random = random.Random(seed)
        self.held_out = held_out
        self.long_text_sentences = (25, 170)
        self.tasks: dict[str, tuple[float, Callable[[], Exchange]]] = {
            "sum": (34, self.small_sum),
            "reverse": (12, self.reverse),
            "spell": (7, self.spell),
            "recall": (9, lambda: self.recall((0, 10))),
            "long_recall": (4, lambda: self.recall(self.long_text_sentences)),
            "greeting": (3, self.greeting),
            "other": (9, self.other),
            "add_tool": (4, lambda: self.arithmetic_tool("add")),
            "multiply_tool": (2, lambda: self.arithmetic_tool("multiply")),
            "weather_tool": (4, self.weather_tool),
            "two_tools": (2, self.two_tools),
        }

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def any_task(self) -> str:
        shares = [share for share, _ in self.tasks.values()]
        return self.random.choices(list(self.tasks), shares)[0]

    def chat(self, task: str) -> Chat:
        messages = self.exchange(task, self.held_out)
        tools = self.tools_for(task, messages)
        while self.chance(0.15):
            earlier = self.random.choice(["reverse", "spell", "greeting", "sum", "sum"])
            if not (tools and earlier == "sum"):
                messages = self.exchange(earlier, held_out=False) + messages
        if self.chance(0.2):
            text = self.random.choice(phrases.SYSTEMS) if self.chance(0.6) else self.babble(25)
            messages.insert(0, {"role": "system", "content": text})
        return Chat(task, tools, messages)

    def exchange(self, task: str, held_out: bool) -> list[Json]:
        while is_held_out((exchange := self.tasks[task][1]()).problem) != held_out:
            pass
        # Thinking is off, or the client does not send it back.
        thinks = self.chance(0.55)
        for message in exchange.messages:
            if not thinks or (message is not exchange.messages[-1] and self.chance(0.15)):
                message.pop("reasoning_content", None)
        return exchange.messages

    def ask(self, forms: list[str], *values: object) -> str:
        form = self.random.choice(forms)
        if self.chance(0.1):
            form = self.random.choice(["Please ", "Now ", "Hi, "]) + form[0].lower() + form[1:]
        if self.chance(0.15):
            form = form.lower()
        if self.chance(0.15):
            form = form.rstrip(".?!")
        return form.format(*values)

    def number(self, most_digits: int) -> int:
        return self.random.randrange(10 ** self.random.randint(1, most_digits))

    def made_up_word(self) -> str:
        word = "".join(self.random.choices(LETTERS, k=self.random.randint(2, 7)))
        return word.title() if self.chance(0.15) else word

    def babble(self, most_words: int) -> str:
        """Stands in for all the text that the model will never have seen."""
        pools = [phrases.COMMON, phrases.COMMON, phrases.WORDS]
        words = [
            self.made_up_word() if self.chance(0.3) else self.random.choice(pool)
            for pool in self.random.choices(pools, k=self.random.randint(1, most_words))
        ]
        if self.chance(0.15):
            codes = self.random.choice([range(0x21, 0x7F), range(0xA1, 0x500)])
            noise = "".join(map(chr, self.random.choices(codes, k=3)))
            words.insert(self.random.randrange(len(words)), noise)
        return " ".join(words) + self.random.choice([".", ".", "?", "!", ",", ""])

    def sentence(self) -> str:
        pick = self.random.choice
        if self.chance(0.15):
            return self.babble(7)
        count = str(self.number(2)) if self.chance(0.05) else "the"
        subject = f"{pick(phrases.ADJECTIVES)} {pick(phrases.NOUNS)}"
        return f"The {subject} {pick(phrases.VERBS)} {count} {pick(phrases.NOUNS)}."

    def small_sum(self) -> Exchange:
        a, b = (self.random.randrange(10 if self.chance(0.1) else 100) for _ in range(2))
        ones = a % 10 + b % 10
        thought = (
            f"{a} + {b}. Ones: {a % 10} + {b % 10} = {ones}. "
            f"Tens: {a // 10} + {b // 10} + {ones // 10} = {(a + b) // 10}. So {a + b}."
        )
        reply = assistant(thought, f"{a} + {b} = {a + b}")
        return Exchange((a, b), [user(self.ask(phrases.SUMS, a, b)), reply])

    def reverse(self) -> Exchange:
        words = self.random.sample(phrases.WORDS, self.random.randint(2, 5))
        question = self.ask(phrases.REVERSALS, " ".join(words))
        reply = assistant(f"The last word is {words[-1]}.", f"Reversed: {' '.join(words[::-1])}")
        return Exchange(words, [user(question), reply])

    def spell(self) -> Exchange:
        """Spellings can only be learned by heart, so here the phrasing is what is held out."""
        word = self.random.choice(phrases.WORDS)
        question = self.ask(phrases.SPELLINGS, word)
        reply = assistant(f"The letters are {' '.join(word)}.", f"Reversed: {word[::-1]}")
        return Exchange(question, [user(question), reply])

    def recall(self, sentences: tuple[int, int]) -> Exchange:
        key = self.random.randrange(1000, 10 ** self.random.randint(4, 5))
        text = [self.sentence() for _ in range(self.random.randint(*sentences))]
        needle = self.random.choice(phrases.NEEDLES).format(key)
        text.insert(self.random.randint(0, len(text)), needle)
        story, question = " ".join(text), self.ask(phrases.KEY_QUESTIONS)
        reply = assistant("I will look for the key.", f"The key is {key}.")
        if self.chance(0.1):
            return Exchange(key, [user(f"{question}\n\n{story}"), reply])
        return Exchange(
            key, [user(story + self.random.choice([" ", "\n", "\n\n"]) + question), reply]
        )

    def greeting(self) -> Exchange:
        question = self.ask(phrases.GREETINGS)
        reply = assistant("I will say what I am.", phrases.GREETING)
        # There are too few greetings to spare any.
        return Exchange(self.random.random(), [user(question), reply])

    def other(self) -> Exchange:
        if self.chance(0.3):  # What only a tool could answer.
            large = self.random.sample([self.random.randrange(100, 1000), self.number(3)], 2)
            question = self.random.choice(
                [
                    self.ask(phrases.SUMS, *large),
                    self.ask(phrases.PRODUCTS, self.number(2), self.number(2)),
                    self.ask(["What is {} - {}?", "What is {} / {}?"], *map(self.number, (2, 2))),
                    self.ask(phrases.WEATHER, self.city()),
                ]
            )
        else:
            opening = self.ask(phrases.OPENINGS) if self.chance(0.7) else ""
            question = f"{opening} {self.babble(self.random.choice([2, 8, 20]))}".strip()
        return Exchange(question, [user(question), assistant("I cannot do this.", phrases.REFUSAL)])

    def city(self) -> str:
        if self.chance(0.25):
            return self.made_up_word().title()
        return self.random.choice(phrases.CITIES)

    def hinted(self, question: str, name: str) -> Json:
        if self.chance(0.25):
            question += " " + self.random.choice(phrases.TOOL_HINTS).format(name)
        return user(question)

    def arithmetic_step(self, name: str, a: int, b: int, result: int) -> list[Json]:
        text = self.random.choice([str(result), str(result), json.dumps({"result": result})])
        return tool_step(name, [{"a": a, "b": b}], [text])

    def arithmetic_tool(self, name: str) -> Exchange:
        a, b = self.number(3), self.number(3)
        forms, result = (phrases.SUMS, a + b) if name == "add" else (phrases.PRODUCTS, a * b)
        if self.chance(0.3):  # The reply must come from the tool, even when that is wrong.
            result = self.number(4)
        messages = [
            self.hinted(self.ask(forms, a, b), name),
            *self.arithmetic_step(name, a, b, result),
            assistant("The tool has answered.", f"The result is {result}."),
        ]
        return Exchange((a, b), messages)

    def two_tools(self) -> Exchange:
        a, b, factor = self.number(2), self.number(2), self.number(2)
        messages = [
            user(self.ask(phrases.CHAINS, a, b, factor)),
            *self.arithmetic_step("add", a, b, a + b),
            *self.arithmetic_step("multiply", a + b, factor, (a + b) * factor),
            assistant("The tool has answered.", f"The result is {(a + b) * factor}."),
        ]
        return Exchange((a, b), messages)

    def weather_tool(self) -> Exchange:
        cities = self.random.sample(phrases.CITIES, 2) if self.chance(0.25) else [self.city()]
        reports = [(self.random.choice(phrases.SKIES), self.random.randrange(40)) for _ in cities]
        form = self.random.choice(
            [
                "{0}, {1} C",
                "{1} degrees and {0}",
                "It is {0} and {1}°C.",
                '{{"temperature": {1}, "condition": "{0}"}}',
            ]
        )
        answer = " ".join(
            f"It is {sky} and {degrees} degrees in {city}."
            for city, (sky, degrees) in zip(cities, reports, strict=True)
        )
        results = [form.format(*report) for report in reports]
        messages = [
            self.hinted(self.ask(phrases.WEATHER, " and ".join(cities)), "get_weather"),
            *tool_step("get_weather", [{"city": city} for city in cities], results),
            assistant("The tool has answered.", answer),
        ]
        return Exchange((cities, reports), messages)

    def tools_for(self, task: str, messages: list[Json]) -> list[Json]:
        """Every tool that is called, and at times some that are of no use."""
        calls = [call for message in messages for call in message.get("tool_calls", [])]
        names = sorted({call["function"]["name"] for call in calls})
        if not names and (task == "long_recall" or self.chance(0.95)):
            return []
        useful = {"sum": ["add"], "other": list(phrases.TOOLS)}.get(task, [])
        spare = [name for name in [*phrases.TOOLS, self.made_up_word()] if name not in useful]
        while not names or self.chance(0.3):
            names.append(self.random.choice(spare))
        names = list(dict.fromkeys(names))
        self.random.shuffle(names)
        return [self.tool(name) for name in names]

    def spelled(self, always: Json, at_times: Json) -> Json:
        """An object as one of many clients might write it."""
        members = [item for item in at_times.items() if self.chance(0.25)]
        members = [*always.items(), *members]
        if self.chance(0.3):
            self.random.shuffle(members)
        return dict(members)

    def tool(self, name: str) -> Json:
        keys, descriptions = phrases.TOOLS.get(name, ((self.made_up_word(),), [self.babble(6)]))
        kind = self.random.choice(["integer", "number"]) if "a" in keys else "string"
        properties = {
            key: self.spelled({"type": kind}, {"description": self.babble(4), "title": key.title()})
            for key in keys
        }
        schema: Json = {"type": "object", "properties": properties}
        if self.chance(0.8):
            schema["required"] = list(keys)
        function: Json = {"name": name}
        if self.chance(0.85):
            function["description"] = self.random.choice([*descriptions, self.babble(8)])
        function["parameters"] = self.spelled(schema, {"additionalProperties": False})
        function = self.spelled(function, {"strict": self.chance(0.5)})
        if self.chance(0.1):
            return function
        return self.spelled({"type": "function", "function": function}, {})
