select revenue, paid
from (select sum(revenue) as revenue from {{ ref('daily_revenue') }}) reported,
     (select sum(amount) as paid from {{ ref('raw_payments') }}) received
where revenue is distinct from paid
