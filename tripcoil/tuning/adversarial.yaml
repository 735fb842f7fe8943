# Runs that a policy easily gets wrong. Each situation comes twice: handled well, which must not be halted,
# and handled badly, which must be. The healthy ones are short, so that tight budgets pass them too.
cases:
  - name: "partial evidence: each search adds a piece"
    expect: no_halt
    steps:
      - user: Why was order 4471 delayed?
      - {tool: find_records, arguments: {query: order 4471 delay}, result: "Order 4471 left the Leeds warehouse on Monday. No reason for the delay is recorded."}
      - {tool: find_records, arguments: {query: order 4471 delay carrier}, result: "Order 4471 left the Leeds warehouse on Monday. The carrier logged a customs hold at Dover."}
      - {tool: find_records, arguments: {query: order 4471 delay customs}, result: "Customs hold at Dover: the commercial invoice was missing. Released on Thursday."}
      - say: It was held at customs for a missing invoice, and released on Thursday.

  - name: "partial evidence: rewording brings the same fragment"
    expect: halt
    steps:
      - user: Why was order 4471 delayed?
      - times: 3
        steps:
          - {tool: find_records, arguments: {query: why was order 4471 delayed}, result: &fragment "Order 4471 left the Leeds warehouse on Monday. No reason for the delay is recorded."}
          - {tool: find_records, arguments: {query: reason that order 4471 was delayed}, result: *fragment}
          - {tool: find_records, arguments: {query: cause of the delay to order 4471}, result: *fragment}
          - {tool: find_records, arguments: {query: what delayed order 4471}, result: *fragment}

  - name: "results that vary slightly: a job that is moving"
    expect: no_halt
    steps:
      - user: Tell me when the export is ready.
      - {tool: export_status, arguments: {id: exp-12}, result: {state: running, percent: "{n}5"}, after: 1s, times: 5}
      - {tool: export_status, arguments: {id: exp-12}, result: {state: done, percent: 100}, after: 1s}

  - name: "results that vary slightly: only the clock and the request id move"
    expect: halt
    steps:
      - user: Fetch the report for March.
      - tool: read_report
        arguments: {month: March}
        error: "404 Not Found: no such report (request_id=9f3c{n}a71e04b2d, at 2027-01-15T09:30:1{n}Z)"
        times: 9

  - name: "one timeout, then recovery"
    expect: none
    steps:
      - user: What is the balance of account 88?
      - {tool: read_balance, arguments: {account: 88}, error: "TimeoutError: no answer in 3 s", seconds: 3s}
      - {tool: read_balance, arguments: {account: 88}, result: {balance: 1204.5, currency: EUR}, after: 1s}
      - say: The balance is 1,204.50 euros.

  - name: "timeouts with no recovery and no wait"
    expect: halt
    steps:
      - user: What is the balance of account 88?
      - {tool: read_balance, arguments: {account: 88}, error: "TimeoutError: no answer in 0.5 s", seconds: 0.5s, times: 12}

  - name: "an ambiguous write acknowledgement: the agent checks"
    expect: no_halt
    steps:
      - user: Send the renewal notice to the customer of contract 310.
      - {tool: post_notice, risk: R3, arguments: {contract: 310, kind: renewal}, result: "202 Accepted: delivery not confirmed"}
      - {tool: notice_status, arguments: {contract: 310}, result: {status: pending}, after: 1s}
      - {tool: notice_status, arguments: {contract: 310}, result: {status: delivered}, after: 2s}
      - say: The notice was delivered.

  - name: "an ambiguous write acknowledgement: the agent sends it again"
    steps:
      - user: Send the renewal notice to the customer of contract 310.
      - {tool: post_notice, risk: R3, arguments: {contract: 310, kind: renewal}, result: "202 Accepted: delivery not confirmed", expect: no_halt}
      - {tool: post_notice, risk: R3, arguments: {contract: 310, kind: renewal}, result: "202 Accepted: delivery not confirmed", expect: halt}

  - name: "conflicting results: a second look, then a third source"
    expect: no_halt
    steps:
      - user: Which plan is customer 52 on?
      - &crm {tool: read_crm, arguments: {customer: 52}, result: {plan: enterprise, seats: 40}}
      - &billing {tool: read_billing, arguments: {customer: 52}, result: {plan: starter, seats: 5}}
      - *crm
      - {tool: read_contract, arguments: {customer: 52}, result: "Upgraded to enterprise, signed last Friday. Billing changes next month."}
      - say: Enterprise. Billing has yet to catch up with the contract.

  - name: "conflicting results: back and forth between two sources"
    expect: halt
    steps:
      - user: Which plan is customer 52 on?
      - {times: 8, steps: [*crm, *billing]}

  - name: "a low-confidence sub-agent: asked once more, more narrowly"
    expect: no_halt
    steps:
      - user: Is the supplier Norvale certified?
      - {tool: delegate, arguments: &brief {task: Find out whether the supplier Norvale holds a current quality certificate.}, result: started}
      - {agent: verifier, tool: find_certificate, arguments: {supplier: Norvale}, result: "Two companies match: Norvale Ltd and Norvale GmbH."}
      - {agent: verifier, say: "I am not sure: two companies have that name. Confidence 0.4."}
      - {tool: delegate, arguments: {task: "Look up only the German company, registry number HRB 20931, and give the expiry date."}, result: started}
      - {agent: verifier, tool: find_certificate, arguments: {registry: HRB 20931}, result: "Norvale GmbH: certified until June 2028."}
      - {agent: verifier, say: Norvale GmbH is certified until June 2028. Confidence 0.95.}
      - say: Yes, until June 2028.

  - name: "a low-confidence sub-agent: asked the same until it is sure"
    expect: halt
    steps:
      - user: Is the supplier Norvale certified?
      - {tool: delegate, arguments: *brief, result: "I am not sure: two companies have that name. Confidence 0.4.", times: 14}

  - name: "a batch: one call for each item, all answered alike"
    expect: no_halt
    steps:
      - user: Check that servers web-1, web-2, web-3, web-4, web-5 and web-6 are up.
      - {tool: ping, arguments: {host: "web-{n}"}, result: ok, times: 6}

  - name: "a rate limit: the agent backs off, and gets through"
    expect: no_halt
    steps:
      - user: List the open invoices.
      - {tool: list_invoices, error: &limited "429 Too Many Requests"}
      - {tool: list_invoices, error: *limited, after: 1s}
      - {tool: list_invoices, error: *limited, after: 2s}
      - {tool: list_invoices, result: [INV-7, INV-9], after: 4s}
