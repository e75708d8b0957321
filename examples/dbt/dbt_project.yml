name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    +persist_docs: {relation: true, columns: true}
    staging:
      +materialized: view
    marts:
      +materialized: table

seeds:
  shop:
    raw_payments:
      +column_types: {amount: "DECIMAL(12,2)"}
