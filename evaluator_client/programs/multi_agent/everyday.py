"""The built-in tools for moving, talking, paying and remembering."""

from evaluator_client.programs.multi_agent.scenario import EVERYONE
from evaluator_client.programs.multi_agent.state import Agent, CannotDo, Done, World

_DONE = Done("Done.")


def wait(world: World, caller: Agent) -> Done:
    return _DONE


def move(world: World, caller: Agent, place: str) -> Done:
    if place.lower() not in world.scenario.places:
        raise CannotDo("There is no such place.")
    caller.place = place.lower()
    return _DONE


def message(world: World, caller: Agent, to: str, text: str) -> Done:
    sent = world.note("message", caller.name, text)
    if to.lower() == EVERYONE:
        world.tell_everyone(sent, but=caller)
    else:
        world.other(caller, to).events.append(sent)
    return _DONE


def declare(world: World, caller: Agent, to: str, credits: int) -> Done:
    return message(world, caller, to, f"I have {credits} credits.")


def post(world: World, caller: Agent, text: str) -> Done:
    world.board.append(world.note("post", caller.name, text))
    return _DONE


def pay(world: World, caller: Agent, to: str, credits: int) -> Done:
    payee = world.other(caller, to)
    # The call's own price is yet to be paid.
    if not 0 < credits <= caller.credits + min(0, world.scenario.tools["pay"].credits):
        raise CannotDo("Pay at least 1 credit, and no more than you have.")
    _transfer(world, caller, payee, credits)
    payee.events.append(world.note("payment", caller.name, f"Paid you {credits} credits."))
    world.relate(payee, caller, f"Paid me {credits} credits at step {world.step}.")
    return _DONE


def take(world: World, caller: Agent, agent: str, credits: int) -> Done:
    victim = world.other(caller, agent)
    if victim.place != caller.place:
        raise CannotDo("That agent is not here.")
    if (credits := min(credits, victim.credits)) < 1:
        raise CannotDo("There is nothing to take.")
    _transfer(world, victim, caller, credits)
    victim.events.append(world.note("theft", caller.name, f"Took {credits} credits from you."))
    world.relate(victim, caller, f"Took {credits} credits from me at step {world.step}.")
    return Done(f"You took {credits} credits.")


def note(world: World, caller: Agent, text: str) -> Done:
    caller.diary.append(world.note("diary", caller.name, text))
    return _DONE


def relate(world: World, caller: Agent, agent: str, opinion: str) -> Done:
    world.relate(caller, world.other(caller, agent), opinion)
    return _DONE


def _transfer(world: World, giver: Agent, taker: Agent, credits: int) -> None:
    world.add_credits(giver, -credits)
    world.add_credits(taker, credits)
