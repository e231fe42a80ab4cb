apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pricelists.shop.example.com
spec:
  group: shop.example.com
  scope: Namespaced
  names:
    kind: PriceList
    plural: pricelists
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [currency]
              properties:
                currency:
                  type: string
                prices:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [sku]
                  items:
                    type: object
                    required: [sku, cents]
                    properties:
                      sku:
                        type: string
                      cents:
                        type: integer
