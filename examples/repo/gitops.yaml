project: shop
namespace: shop
