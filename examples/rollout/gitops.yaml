project: rollout
namespace: shop
onFailure: rollback
