"""A grader that the evaluator brings may think, and a grade in its thought is not its grade."""

from typing import Any

from inspect_ai.model import ContentReasoning, ContentText, Model, ModelOutput

from evaluator_client.programs.judging.thoughts import ThoughtDecoder
from orchestrator.confined.thinking import opens_thought, split_thinking


def read_after_its_thought(model: Model) -> Model:
    """`model` is from Inspect's `hf` provider, which leaves a thought in the text."""
    api: Any = model.api
    own_generate, chat = api.generate, [{"role": "user", "content": "Hello."}]
    opened = bool(api.tokenizer.chat_template) and opens_thought(
        api.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    )
    decode = ThoughtDecoder(api.tokenizer)
    api.tokenizer.batch_decode = lambda sequences, **options: list(map(decode, sequences))

    async def generate(*arguments: Any, **named: Any) -> ModelOutput:
        output: ModelOutput = await own_generate(*arguments, **named)
        split = split_thinking(output.completion, opened)
        if split.text != output.completion:
            thought = ContentReasoning(reasoning=split.thinking)
            output.message.content = [thought, ContentText(text=split.text)]
            output.completion = split.text
        return output

    api.generate = generate
    return model
