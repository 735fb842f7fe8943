import pytest

from tests.support.servers import HOSTS, serving

POLICY = """
version: test-1
workflows:
  budgeted:
    budgets: {steps: 3, tokens: {soft: 1000, hard: 2000}}
    tools: {enrich: {cost_usd: 0.4, budget_usd: 1}}
    fallback: escalate
  timed:
    budgets: {wall_clock: 1s}
  writer:
    tools:
      post: {risk: R3}
      refund: {risk: R4}
      mail: {risk: R3, approval: required}
  shaped:
    budgets: {steps: 8, queueing: 10s, writes: 3}
    shaping: {write_weight: 3, late_after: 0.25}
    tools: {update: {risk: R2}, slow: {timeout: 1s}}
    agents: {verifier: {budgets: {steps: 1}}}
  impatient:
    budgets: {no_progress: 20s}
  best_effort: {budgets: {steps: 1}}
  simplify: {budgets: {steps: 1}, fallback: {action: simplify, model: small}}
  escalate: {budgets: {steps: 1}, fallback: escalate}
  stage: {budgets: {steps: 1}, fallback: stage}
  retry_later: {budgets: {steps: 1}, fallback: {action: retry_later, after: 2m}}
  cached: {tools: {rates: {max_calls: 1, fallback: {cached: 1m, result: unknown}}}}
  shadowed: {mode: shadow}
  softened: {mode: soft}
tenants: {"capped-*": {daily_cost_usd: 1}}
users: {"capped-*": {daily_tokens: 1000}}
services:
  payments: {tools: [charge], failures: 3, cooldown: 1s}
  search: {tools: [search]}
"""


@pytest.fixture(scope="package", params=HOSTS)
def server(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), host=request.param, policy=POLICY) as server:
        yield server
