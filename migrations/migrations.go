// Package migrations embeds the SQL schema. Each file belongs to the package
// that owns its tables; River's tables come from River's own migrations.
package migrations

import "embed"

// Files holds the goose migrations.
//
//go:embed *.sql
var Files embed.FS

// Gateway holds the migrations that a gateway applies in a seller's database.
// They keep their numbers, so a database that has had all of Files needs no conversion.
//
//go:embed *_gateway.sql
var Gateway embed.FS
