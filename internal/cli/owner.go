package cli

import (
	"context"

	"github.com/alecthomas/kong"
	"github.com/google/uuid"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/setting"
	bazaarsdk "github.com/souk402/souk/sdk/bazaar"
)

// ownerFlags are shared by the commands that an owner signs for an MCP tool.
type ownerFlags struct {
	ID          listingID      `arg:"" help:"The listing's id, or the address of its page."`
	OwnerSecret setting.Secret `env:"SOUK_OWNER_SECRET" help:"A secret key that signs for the account that the tool is listed under. It is never sent."`

	clientFlags `embed:""`
}

// Withdraw holds the flags of souk withdraw.
type Withdraw struct {
	ownerFlags `embed:""`
}

// Run runs the command.
func (c *Withdraw) Run(ctx context.Context) error {
	signature, err := c.sign(ctx, bazaar.WithdrawalDigest)
	if err != nil {
		return err
	}
	return c.send(ctx, "/withdraw", bazaar.Withdrawal{Signature: signature}, "Withdrew")
}

// Describe holds the flags of souk describe.
type Describe struct {
	ownerFlags `embed:""`

	Demand kong.FileContentFlag `arg:"" name:"file" help:"The tool's payment demand as JSON: the structuredContent of an unpaid call."`
}

// Run runs the command.
func (c *Describe) Run(ctx context.Context) error {
	demand, err := setting.DecodeText(c.Demand)
	if err != nil {
		return err
	}
	signature, err := c.sign(ctx, func(id uuid.UUID, version int) []byte { return bazaar.DescriptionDigest(id, version, demand) })
	if err != nil {
		return err
	}
	return c.send(ctx, "/describe", bazaar.Description{Demand: demand, Signature: signature}, "Described")
}

func (f ownerFlags) path() string { return "/discovery/resources/" + f.ID.id.String() }

// sign signs the digest of the listing's latest version.
func (f ownerFlags) sign(ctx context.Context, digest func(id uuid.UUID, version int) []byte) ([]byte, error) {
	owner, err := keypair.ParseFull(string(f.OwnerSecret))
	if err != nil {
		return nil, setting.Errorf("SOUK_OWNER_SECRET", "set it to the owner's secret key, which starts with S")
	}
	item, err := bazaarsdk.Client{URL: f.URL}.Get(ctx, f.ID.id.String())
	if err != nil {
		return nil, f.service().Explain(err)
	}
	if len(item.Souk.Listings) != 1 {
		return nil, f.service().UnexpectedAnswer()
	}
	return owner.Sign(digest(f.ID.id, item.Souk.Listings[0].Version))
}

func (f ownerFlags) send(ctx context.Context, route string, request any, done string) error {
	var status bazaar.Status
	if err := f.service().Post(ctx, f.path()+route, request, &status); err != nil {
		return err
	}
	return f.printResult(status, "%s %s. Version %d of its history says so.", done, status.ID, status.Version)
}
