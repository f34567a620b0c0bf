export { BatchSettlementStellarScheme } from "./batch/server.js";
export { StellarFacilitatorClient, type StellarFacilitatorConfig } from "./facilitator.js";
export { UptoStellarScheme } from "./upto/server.js";
