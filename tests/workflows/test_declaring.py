"""A workflow is declared in the forms of `transitions`, and a mistake in it is an error at once."""

import enum

import pytest
from transitions import Machine

from mcpfsm import Workflow
from mcpfsm.aio import Server
from tests.simulator.support import simulated
from tests.workflows.shop import Shop, orders


async def not_plain(event):
    return True


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"initial": "opne"}, "no state 'opne'"),
        ({"transitions": [["pay", "open", "payed"]]}, "no state 'payed'"),
        ({"transitions": [["pay", "opne", "paid"]]}, "no state 'opne'"),
        ({"transitions": [["pay", "open", "paid"]]}, "no tool leads to the state 'shipped'"),
        ({"transitions": [["create_order", "*", "paid"]]}, "cannot be a trigger too"),
        ({"after_state_change": "audit"}, "no function 'audit'"),
        ({"states": ["open", "paid", {"name": "shipped", "on_enter": not_plain}]}, "plain def"),
        ({"per": "principal"}, "or else per="),
        ({"auto_transitions": True}, "takes no auto_transitions"),
        ({"ttl": 0}, "above 0"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_mistake_is_an_error_at_once(options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        orders(**options)


def test_edges_that_are_added_later_are_checked_by_the_server():
    workflow = orders(transitions=None)
    workflow.add_transition("pay", "open", "paid")
    with pytest.raises(ValueError, match="no tool leads to the state 'shipped'"):
        Server("shop", "1", workflows=[workflow])
    workflow.add_transition("ship", "paid", "shipped")
    with pytest.raises(ValueError, match="Two workflows are named order"):
        Server("shop", "1", workflows=[workflow, orders()])


class Door(enum.StrEnum):
    SHUT, OPEN, GONE = "shut", "open", "gone"


def doors(story):
    def tell(moment):
        return lambda event: story.append((moment, event.model.state, event.event.name))

    moments = {name: tell(name) for name in ("prepare", "before", "after")}
    states = [
        {"name": each, "on_enter": tell("enter"), "on_exit": tell("exit"), "final": each == "gone"}
        for each in Door
    ]
    edges = [
        {"trigger": "push", "source": Door.SHUT, "dest": Door.GONE, "unless": lambda event: True},
        {"trigger": "push", "source": Door.SHUT, "dest": Door.OPEN, **moments},
        {"trigger": "knock", "source": "*", "dest": "=", **moments},
        {"trigger": "look", "source": [Door.SHUT, Door.OPEN], "dest": None, **moments},
        {"trigger": "burn", "source": Door.OPEN, "dest": Door.GONE},
    ]
    names = ("prepare_event", "before_state_change", "after_state_change", "finalize_event")
    callbacks = {name: tell(name) for name in (*names, "on_final")}
    return {"states": states, "initial": Door.SHUT, "transitions": edges, **callbacks}


@simulated
async def test_callbacks_run_as_on_a_stock_machine(sim):
    tools, expected, story = ["look", "knock", "push", "look", "burn"], [], []
    stock = Machine(send_event=True, **doors(expected))
    shop = await Shop(sim, Workflow("door", per="principal", **doors(story))).open()
    async with shop.caller() as ada:
        for tool in tools:
            stock.trigger(tool)
            await ada(tool)
    assert story == expected
    assert ("on_final", Door.GONE, "burn") in story


@simulated
async def test_a_subclass_names_its_own_methods_and_a_failing_callback_stops_nothing(sim):
    class Login(Workflow):
        def knows_the_word(self, event):
            return event.args[0].params["arguments"].get("word") == "please"

        def on_enter_in(self, event):
            event.model.data["name"] = event.model.principal
            raise KeyError("audit")

    edges = [["sign_in", "out", "in", "knows_the_word"], ["write", "in", None]]
    login = Login("login", per="principal", states=["out", "in"], initial="out", transitions=edges)
    shop = await Shop(sim, login).open()
    async with shop.caller() as ada:
        assert "sign_in needs knows_the_word" in await ada("sign_in")
        await ada("sign_in", word="please")
        assert (await ada("write"))["name"] == "ada"
    assert "KeyError" in sim.errors.pop()
