models:
  - name: orders
    description: One row for each order, with what was paid for it.
    columns:
      - name: order_id
        data_tests: [unique, not_null]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: "ref('customers')", field: customer_id}
      - name: status
        data_tests:
          - accepted_values:
              arguments: {values: [placed, shipped, delivered, returned]}
      - name: paid
        description: Payments less refunds, in euros.

  - name: customers
    description: One row for each customer, also for those who have not ordered.
    columns:
      - name: customer_id
        data_tests: [unique]
      - name: lifetime_value
        description: All that the customer's orders have brought in.

  - name: daily_revenue
    description: Orders and revenue by day and country. A server keeps it within five minutes of the orders.
    columns:
      - name: revenue
        description: In euros, on the day of the order.

unit_tests:
  - name: a_customer_without_orders_is_worth_nothing
    model: customers
    given:
      - input: ref('stg_customers')
        rows: [{customer_id: 1}, {customer_id: 2}]
      - input: ref('orders')
        rows: [{order_id: 7, customer_id: 1, paid: 1.10}, {order_id: 8, customer_id: 1, paid: 2.20}]
    expect:
      rows:
        - {customer_id: 1, orders: 2, lifetime_value: 3.30}
        - {customer_id: 2, orders: 0, lifetime_value: 0}
