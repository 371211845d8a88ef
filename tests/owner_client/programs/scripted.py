"""`stock:transformers` with a real tokenizer, template and decoding loop, and scripted tokens.

A token is a byte unless a test adds it to the tokenizer.
"""

import json
from dataclasses import replace

from orchestrator.confined.program import (
    CONTEXT_VARIABLE,
    GenerateRequest,
    Message,
    ProgramContext,
    Tool,
)
from owner_client.programs import transformers as transformers_engine

ASKED = GenerateRequest((Message("user", "Capital?"),), max_new_tokens=10)
CLOCK = Tool("clock", "Tells the time.", '{"properties": {"zone": {"type": "string"}, "n": {}}}')
WITH_TOOLS = replace(ASKED, tools=(CLOCK,), max_new_tokens=200)
CALL = '<tool_call>{"name": "clock", "arguments": {}}</tool_call>'


class ScriptedModel:
    def __init__(
        self,
        folder,
        monkeypatch,
        new_tokenizer,
        template,
        special=(),
        response_template=None,
        **plan,
    ):
        self._monkeypatch = monkeypatch
        tokenizer = new_tokenizer()
        tokenizer.chat_template = template
        tokenizer.add_tokens(list(special), special_tokens=True)
        tokenizer.save_pretrained(folder)
        if response_template:
            file = folder / "tokenizer_config.json"
            declared = {"response_template": response_template}
            file.write_text(json.dumps(json.loads(file.read_text()) | declared))
        context = ProgramContext(**{"context_tokens": 512, "thinking_tokens": 100} | plan)
        self.facts = transformers_engine.check(folder, context)
        monkeypatch.setenv(CONTEXT_VARIABLE, context.to_json())
        self.engine = transformers_engine.load(folder)

    def says(self, written, request=ASKED, **changes):
        """What comes of a model that writes this, and then its end token."""
        script = [*self.engine.codec.encode(written), 1]
        self.steps = 0

        def choose(rows, logits):
            self.steps += 1
            return [script[len(row.ids)] for row in rows]

        self._monkeypatch.setattr("owner_client.programs.transformers.decoder._choose", choose)
        return self.engine.generate([replace(request, **changes)])[0]

    def sees(self, *messages, tools=()):
        codec = self.engine.codec
        return codec.decode(codec.encode_request(GenerateRequest(messages, tools=tools)))
