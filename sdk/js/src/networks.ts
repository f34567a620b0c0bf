import type { DefaultAsset } from "@x402/core/types";

const networks = new Map([
  ["stellar:testnet", { passphrase: "Test SDF Network ; September 2015", usdc: "CBIELTK6YBZJU5UP2WWQEUCYKLPU6AUNZ2BQ4WWFEIE3USCIHMXQDAMA" }],
  ["stellar:pubnet", { passphrase: "Public Global Stellar Network ; September 2015", usdc: "CCW67TSZV3SSS2HXMBQ5JFGCKJNXKZM7UQUWUZPUTHXSTZLEO7SJMI75" }],
]);

function known(network: string) {
  const found = networks.get(network);
  if (!found) throw new Error(`${JSON.stringify(network)} is neither stellar:testnet nor stellar:pubnet`);
  return found;
}

export function passphrase(network: string): string {
  return known(network).passphrase;
}

export function usdc(network: string): DefaultAsset {
  return { asset: known(network).usdc, decimals: 7, symbol: "USDC" };
}

/** Tells the official packages which asset is worth a dollar, for their spend controls and prices. */
export function findDefaultAsset(asset: string, network: string): DefaultAsset | undefined {
  return networks.get(network)?.usdc === asset ? usdc(network) : undefined;
}
