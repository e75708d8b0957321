{{ config(materialized='dynamic_table', target_lag='5 minutes') }}

select o.ordered_at::date as ordered_on, c.country, count(*) as orders, sum(o.paid) as revenue
from {{ ref('orders') }} o
join {{ ref('stg_customers') }} c on c.customer_id = o.customer_id
group by 1, 2
