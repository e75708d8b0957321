{{ config(
    materialized='incremental',
    unique_key='order_id',
    partition_by='month(ordered_at)',
    cluster_by='customer_id',
    on_schema_change='append_new_columns',
) }}

select o.order_id, o.customer_id, o.status, o.ordered_at, o.updated_at, coalesce(p.paid, 0) as paid
from {{ ref('stg_orders') }} o
left join {{ ref('order_payments') }} p on p.order_id = o.order_id
{% if is_incremental() %}
-- The last three days are read again, for changes that arrive late.
where o.updated_at >= (select coalesce(dateadd(day, -3, max(updated_at)), '1970-01-01') from {{ this }})
{% endif %}
