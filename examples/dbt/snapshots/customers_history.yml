snapshots:
  - name: customers_history
    description: Each state that a customer has been in, and when.
    relation: ref('stg_customers')
    config:
      unique_key: customer_id
      strategy: timestamp
      updated_at: updated_at
      hard_deletes: invalidate
