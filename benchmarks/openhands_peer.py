"""Prints the CPU seconds that OpenHands' stuck detector takes over a file of runs. guard.py runs this.

As in `LocalConversation._check_stuck_or_nudge`, it is asked twice for each step of the agent, and each time reads the
last 20 events of the conversation's own log. Here a step makes one tool call; with several, it would cost less a call.
"""

import gc
import json
import logging
import sys
import time
import uuid
from pathlib import Path

from openhands.sdk import LLM, Action, Agent, Observation
from openhands.sdk.conversation.state import ConversationState
from openhands.sdk.conversation.stuck_detector import StuckDetector
from openhands.sdk.event import ActionEvent, MessageEvent, ObservationEvent
from openhands.sdk.llm import Message, MessageToolCall, TextContent
from openhands.sdk.workspace import LocalWorkspace


class Called(Action):
    arguments: dict


class Returned(Observation):
    pass


def seconds_on(calls, agent):
    """For the detector, and for adding the events that it reads to a log in memory."""
    state = ConversationState.create(uuid.uuid4(), agent, LocalWorkspace(working_dir="."))
    state.append_event(MessageEvent(source="user", llm_message=Message(role="user", content=[TextContent(text="Go")])))
    detector, detecting, logging_events = StuckDetector(state), 0.0, 0.0
    for number, (name, arguments, result, error) in enumerate(calls):
        names = {"tool_name": name, "tool_call_id": str(number)}
        asked = MessageToolCall(id=str(number), name=name, arguments=json.dumps(arguments), origin="completion")
        action = ActionEvent(
            thought=[], action=Called(arguments=arguments), tool_call=asked, llm_response_id=str(number), **names
        )
        observation = Returned.from_text(error or result, is_error=error is not None)
        returned = ObservationEvent(observation=observation, action_id=action.id, **names)
        began = time.thread_time()
        state.append_event(action)
        state.append_event(returned)
        logged = time.thread_time()
        detector.get_action_error_nudge()
        detector.is_stuck()
        detecting += time.thread_time() - logged
        logging_events += logged - began
    return detecting, logging_events


if __name__ == "__main__":
    logging.disable()
    runs, agent = json.loads(Path(sys.argv[1]).read_text()), Agent(llm=LLM(model="gpt-4o-mini"), tools=[])
    gc.freeze()
    print(*map(sum, zip(*[seconds_on(calls, agent) for calls in runs], strict=True)))
