# Invoices as sessions, without anonymous, cancelled and fee rows.
data:
  encoding: latin-1
  expressions:
    user: regexp_replace(CustomerID, '\.0$', '')
  where: CustomerID <> '' AND InvoiceNo NOT LIKE 'C%' AND regexp_matches(StockCode, '^\d')
