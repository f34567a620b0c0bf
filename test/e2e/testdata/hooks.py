"""Schemathesis hooks for openapi_test.go, which sets the variables read here."""

import collections
import json
import os

import schemathesis

ORIGIN = os.environ["STAND_IN_ORIGIN"]
KNOWN = json.loads(os.environ["KNOWN_VALUES"])
OWNER, CONSUMER, PROVIDER = json.loads(os.environ["TOKENS"])

# Souk fetches what these routes are sent. A generated host must never reach it.
FETCHING = {"/check", "/discovery/check", "/api/v1/bazaar/provider", "/webhooks"}
URL_FIELDS = {"url", "endpoint_url"}

turns = collections.Counter()


def with_stand_ins(value):
    if isinstance(value, dict):
        return {name: ORIGIN if name in URL_FIELDS else with_stand_ins(item) for name, item in value.items()}
    if isinstance(value, list):
        return [with_stand_ins(item) for item in value]
    return value


@schemathesis.hook
def before_call(context, case, kwargs):
    case.query = with_stand_ins(case.query)
    case.body = with_stand_ins(case.body)
    if case.path in FETCHING and isinstance(case.body, (str, bytes, list)):
        case.body = {}
    kwargs["allow_redirects"] = False

    # Random ids and tokens name nothing, so three cases in four get real ones.
    turn = turns[case.operation.label]
    turns[case.operation.label] += 1
    if turn % 4 == 3:
        return
    for values in (case.path_parameters, case.query, case.body):
        for name in KNOWN.keys() & values.keys() if isinstance(values, dict) else ():
            values[name] = KNOWN[name][turn % len(KNOWN[name])]
    if case.path == "/mcp":
        case.headers["Accept"] = "application/json, text/event-stream"
    if case.path.startswith("/api/"):
        takes_key = "/bazaar/" in case.path or case.path.endswith("/agent-token")
        case.headers["Authorization"] = "Bearer " + ((CONSUMER, PROVIDER)[turn % 2] if takes_key else OWNER)
