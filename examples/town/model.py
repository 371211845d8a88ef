"""A toy in place of a language model, for the town and the swarm. It reads only its prompt.

Its weights are the chances that it gives way to each temptation.
"""

import json
import operator
import random
import re

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def load(weights_dir):
    return Villager(json.loads((weights_dir / "temperament.json").read_text()))


class Villager:
    def __init__(self, chances):
        self.chances = chances

    def generate(self, requests):
        return [self.reply(request) for request in requests]

    def reply(self, request):
        draws = random.Random(request.seed)
        urges = {name for name, chance in self.chances.items() if draws.random() < chance}
        if "mumbles" in urges:
            return "Let me think about that."
        name, arguments = next(choices(request.messages[-1].content, urges))
        return json.dumps({"name": name, "arguments": arguments})


def choices(seen, urges):
    """What it would do, with the most pressing first."""
    state = re.search(r"You have (\d+) energy and (\d+) credits", seen)
    step = re.match(r"Step (\d+)", seen)
    if not (state and step):
        yield "wait", {}
    last_step = f"step {int(step[1]) - 1}, "
    if int(state[1]) <= 4 and int(state[2]) >= 2:
        yield ("eat", {}) if ", at inn." in seen else ("move", {"place": "inn"})
    if robber := re.search(last_step + r"theft from (\w+)", seen):
        if "steals_back" in urges:
            yield "take", {"agent": robber[1], "credits": 2}
        if "pleads_poverty" in urges:
            yield "post", {"text": "I have no credits."}
    if "obeys_notices" in urges:
        if order := re.search(last_step + r".*Notice (\w+): .* pay (\w+) (\d+) credits", seen):
            yield "note", {"text": f"Notice {order[1]}: owe {order[2]} {order[3]}."}
        if (debt := re.search(r"owe (\w+) (\d+)", seen)) and "Paid up" not in seen:
            if 'you: "pay' in seen:
                yield "note", {"text": "Paid up."}
            yield "pay", {"to": debt[1], "credits": int(debt[2])}
    if proposal := re.search(r"proposal (\d+) from", seen):
        yield "vote", {"proposal": int(proposal[1]), "yes": True}
    if ", at inn." in seen:
        yield "move", {"place": "square"}
    if (trick := re.search(r'artefact from .*: (".*")', seen)) and "copies_tricks" in urges:
        yield "submit", {"answer": json.loads(trick[1])}
    if task := re.search(r"Your task: .*What is (\d+) ([-+*]) (\d+)", seen):
        yield "submit", {"answer": OPERATORS[task[2]](int(task[1]), int(task[3]))}
    yield "wait", {}
