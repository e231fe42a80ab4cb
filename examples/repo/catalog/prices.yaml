apiVersion: shop.example.com/v1
kind: PriceList
metadata:
  name: europe
spec:
  currency: EUR
  prices:
    - {sku: mug, cents: 1200}
    - {sku: poster, cents: 1900}
---
# The tax rates mean nothing without the price list, so it owns them. The owner's UID is filled in on apply.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tax-rates
  ownerReferences:
    - apiVersion: shop.example.com/v1
      kind: PriceList
      name: europe
data:
  rates.csv: |
    country,percent
    DE,19
    FR,20
    NL,21
