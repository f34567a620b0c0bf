;; A smart account that one ed25519 key controls, signing as it would for a G account.
;; After a change, run: wat2wasm wallet.wat
(module
  (import "l" "_" (func $put_contract_data (param i64 i64 i64) (result i64)))
  (import "l" "1" (func $get_contract_data (param i64 i64) (result i64)))
  (import "v" "1" (func $vec_get (param i64 i64) (result i64)))
  (import "m" "1" (func $map_get (param i64 i64) (result i64)))
  (import "c" "0" (func $verify_sig_ed25519 (param i64 i64 i64) (result i64)))

  ;; Two symbols and two numbers, as the host packs them.
  (global $owner i64 (i64.const 0x34f33ab70e))
  (global $signature i64 (i64.const 0x38bacce6e7adea0e))
  (global $instance i64 (i64.const 2))
  (global $index_0 i64 (i64.const 4))

  (func (export "__constructor") (param $key i64) (result i64)
    (call $put_contract_data (global.get $owner) (local.get $key) (global.get $instance)))

  (func (export "__check_auth") (param $payload i64) (param $signatures i64) (param $contexts i64) (result i64)
    (call $verify_sig_ed25519
      (call $get_contract_data (global.get $owner) (global.get $instance))
      (local.get $payload)
      (call $map_get (call $vec_get (local.get $signatures) (global.get $index_0)) (global.get $signature)))))
