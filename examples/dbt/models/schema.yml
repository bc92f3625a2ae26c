version: 2

sources:
  - name: app
    schema: public
    tables:
      - name: customers
      - name: orders

models:
  - name: customer_totals
    description: What each customer has paid.
    columns:
      - name: customer_id
        description: The customer's id in the application.
        data_tests: [unique, not_null]

unit_tests:
  - name: adds_up_each_day
    model: daily_revenue
    given:
      - input: ref('paid_orders')
        rows:
          - {placed_on: 2026-03-01, amount: 10}
          - {placed_on: 2026-03-01, amount: 5}
    expect:
      rows:
        - {day: 2026-03-01, revenue: "15.00"}
