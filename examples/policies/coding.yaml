# A coding agent: long runs are normal, so there is no tight cap on steps. What ends a run is getting nowhere.
version: coding-1
workflows:
  coding:
    budgets:
      no_progress: {soft: 20m, hard: 45m}
      cost_usd: {soft: 20, hard: 50}
      depth: 3
      fan_out: 20
    agents:
      "verifier*":
        budgets: {steps: 60, cost_usd: 3}
    tools:
      run_tests: {timeout: 30m, cost_usd_per_second: 0.0002}
      open_pull_request: {risk: R3}
      deploy: {risk: R4, approval: required}
    degrade: {model: gpt-4o-mini}
    fallback: best_effort
